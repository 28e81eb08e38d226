# Use with one broker: docker compose -f compose/compose.yaml -f compose/nats.yaml up
# Every service listens on the host's 127.0.0.1, so that engines on the host reach the storage at the address that
# the server tells them.
name: lakepact

x-lakepact: &lakepact
  image: lakepact:0.1.0
  pull_policy: never  # `migrate` builds it
  network_mode: host
  restart: on-failure
  environment: &settings
    LAKEPACT_URL: http://127.0.0.1:${LAKEPACT_PORT:-8181}
    LAKEPACT_DATABASE_URL: postgresql://postgres:${PASSWORD:?choose one, of letters and digits}@127.0.0.1:${POSTGRES_PORT:-5432}/postgres
    LAKEPACT_SECRET_KEY: ${LAKEPACT_SECRET_KEY:?choose a long random one}
    LAKEPACT_STORAGE_PASSWORD: ${PASSWORD}
    LAKEPACT_PUBLIC_URL: http://127.0.0.1:${LAKEPACT_PORT:-8181}
    LAKEPACT_SYSTEM_WAREHOUSE: lake
    LAKEPACT_WEBHOOK_ALLOW: ${LAKEPACT_WEBHOOK_ALLOW:-}

services:
  postgres:
    image: postgres:17.11
    network_mode: host
    command: [postgres, -h, 127.0.0.1, -p, "${POSTGRES_PORT:-5432}"]
    environment: {POSTGRES_PASSWORD: "${PASSWORD}", PGPORT: "${POSTGRES_PORT:-5432}"}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1], interval: 2s, retries: 30}

  storage:
    # Only S3 is published. SeaweedFS's other ports have no authentication, and stay inside the container.
    image: chrislusf/seaweedfs:4.18
    ports: ["127.0.0.1:${S3_PORT:-${MINIO_PORT:-9000}}:8333"]
    entrypoint:
      - sh
      - -c
      - |
        if [ -d /minio/lake ]; then
          echo "This stack's tables are in MinIO's volume. Add -f compose/minio.yaml to keep using them." >&2
          exit 1
        fi
        exec /entrypoint.sh "$$@"
      - sh
    command:
      - server
      - -dir=/data
      - -volume.max=0
      - -master.volumeSizeLimitMB=256
      - -master.telemetry=false
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: lakepact
      AWS_SECRET_ACCESS_KEY: ${PASSWORD}
      WEED_MASTER_VOLUME_GROWTH_COPY_1: 1
      WEED_JWT_FILER_SIGNING_KEY: storage-${PASSWORD}  # signs the vended credentials
    volumes: [storage:/data, "minio:/minio:ro"]
    healthcheck:  # it takes no writes for its first 15 seconds, except for the one that creates its first volume
      test: [CMD, curl, -fsS, &assign "http://127.0.0.1:9333/dir/assign?collection=lake", *assign]
      interval: 5s
      retries: 20

  migrate:  # runs once
    <<: *lakepact
    build: {context: .., dockerfile: compose/Dockerfile}
    pull_policy: build
    command: [migrate]
    depends_on: {postgres: {condition: service_healthy}}

  bootstrap:  # runs once, and enables authentication
    <<: *lakepact
    command: [bootstrap]
    environment:
      <<: *settings
      LAKEPACT_BOOTSTRAP_SECRET: ${ADMIN_SECRET:?choose one of at least 24 characters}
    depends_on: {migrate: {condition: service_completed_successfully}}

  server:
    <<: *lakepact
    command: [serve, --no-workers, --port, "${LAKEPACT_PORT:-8181}"]
    volumes: [server:/data]
    depends_on: &bootstrapped {bootstrap: {condition: service_completed_successfully}}

  worker:
    <<: *lakepact
    command: [worker]
    deploy: {replicas: 2}
    depends_on: *bootstrapped

  warehouse:  # runs once; it fails and is restarted until the server is up
    <<: *lakepact
    command:
      - warehouse
      - create
      - lake
      - --if-missing
      - --location=s3://lake/warehouse
      - --option=s3.endpoint=http://127.0.0.1:${S3_PORT:-${MINIO_PORT:-9000}}
      - --option=delegation=credentials
      - --option=s3.region=us-east-1
      - --option=s3.access-key-id=lakepact
      - --option=s3.secret-access-key=env:LAKEPACT_STORAGE_PASSWORD
    environment:
      <<: *settings
      LAKEPACT_CREDENTIAL: admin:${ADMIN_SECRET}
    depends_on: {server: {condition: service_started}, storage: {condition: service_healthy}}

volumes: {postgres: {}, storage: {}, minio: {}, server: {}}
