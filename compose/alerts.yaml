# Example rules for Prometheus. Scrape /metrics as a client that has `describe` on the server.
groups:
  - name: lakepact
    rules:
      - alert: LakepactFailing
        expr: sum(rate(lakepact_request_seconds_count{status=~"5.."}[5m])) / sum(rate(lakepact_request_seconds_count[5m])) > 0.01
        for: 5m
        annotations: {summary: "Over 1% of requests fail. Run: lakepact doctor"}
      - alert: LakepactUnreachable
        expr: absent(lakepact_database_up == 1)
        for: 2m
        annotations: {summary: No server can be scraped and reach its database.}
      - alert: LakepactSlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(lakepact_request_seconds_bucket{route="update_table"}[10m]))) > 2
        for: 15m
        annotations: {summary: Commits are slow. Look at the storage and at the data checks.}
      - alert: LakepactOverloaded
        expr: sum(rate(lakepact_request_seconds_count{status="429"}[5m])) > 1
        for: 10m
        annotations: {summary: "Callers are being turned away. Add servers, or raise LAKEPACT_RATE_LIMIT."}
      - alert: LakepactBacklog
        expr: max by (sink) (lakepact_event_backlog{sink=~"relay|workers"}) > 1000
        for: 10m
        annotations: {summary: Events are not reaching the broker or the workers.}
      - alert: LakepactWorkersDown
        expr: max(lakepact_workers_up) == 0
        for: 2m
        annotations: {summary: "No worker is running, or they are stalled, so no alerts go out. Run: lakepact status"}
      - alert: LakepactJobsOverdue
        expr: max(lakepact_jobs{state="overdue"}) > 0
        for: 30m
        annotations: {summary: Jobs are due and no worker takes them.}
      - alert: LakepactDeadLetters
        expr: max(lakepact_jobs{state="dead"}) > 0
        annotations: {summary: "Alerts were given up on. Run: lakepact deliveries list --state dead"}
      - alert: LakepactGatewayBehind
        expr: max by (warehouse) (lakepact_gateway_lag_seconds) > 900
        annotations: {summary: "An upstream catalog is not being polled, so direct writes go unnoticed. Run: lakepact gateway status"}
