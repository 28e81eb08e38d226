# For a stack whose tables were written to MinIO, which SeaweedFS cannot read. Add this file last.
# MinIO's image may no longer be available, so set MINIO_IMAGE to the one that you have: docker images minio/minio
services:
  storage: !override
    image: ${MINIO_IMAGE:?name the MinIO image that this stack has used}
    network_mode: host
    entrypoint: [minio]
    command: [server, /data, --address, "127.0.0.1:${S3_PORT:-${MINIO_PORT:-9000}}"]
    environment: {MINIO_ROOT_USER: lakepact, MINIO_ROOT_PASSWORD: "${PASSWORD}", MINIO_UPDATE: "off", MINIO_BROWSER: "off"}
    volumes: [minio:/data]
  warehouse:
    depends_on: {storage: {condition: service_started}}
