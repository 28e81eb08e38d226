services:
  nats:
    image: nats:2.14.5
    network_mode: host
    command: [-js, -sd, /data, -a, 127.0.0.1, -p, "${BROKER_PORT:-4222}"]
    volumes: [nats:/data]
  server: &on-nats
    environment: {LAKEPACT_BROKER_URL: "nats://127.0.0.1:${BROKER_PORT:-4222}"}
  worker: *on-nats

volumes: {nats: {}}
