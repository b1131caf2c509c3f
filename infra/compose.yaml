# Temporal on PostgreSQL, object storage, a collector and workers. See docs/operations.md.
# Temporal has no authentication here, so every port is published on loopback only.
name: perdure

x-storage-keys: &storage-keys
  AWS_ACCESS_KEY_ID: perdure
  AWS_SECRET_ACCESS_KEY: ${STORAGE_SECRET:?set it in infra/.env}

x-settings: &settings
  <<: *storage-keys
  AWS_ENDPOINT_URL: http://storage:8333
  AWS_REGION: us-east-1
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
  PERDURE_CODE_QUEUE: perdure-code
  PERDURE_ENCRYPTION_KEY: ${PERDURE_ENCRYPTION_KEY:?set it in infra/.env}
  PERDURE_STORAGE: s3://perdure
  PERDURE_TEMPORAL_UI: http://localhost:8233
  TEMPORAL_ADDRESS: temporal:7233

x-perdure: &perdure
  build:
    context: ..
    dockerfile: infra/Dockerfile
  volumes:
    - ${PROJECT:?set it in infra/.env to the folder with your graphs}:/project:ro
  depends_on:
    namespace:
      condition: service_completed_successfully
    storage:
      condition: service_healthy
    collector:
      condition: service_started
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # A worker lets its calls finish for up to ten minutes.
  stop_grace_period: 11m

services:
  worker:
    <<: *perdure
    # The only service that gets the rest of infra/.env, with the model keys.
    env_file: [{path: .env, required: false}]
    environment:
      <<: *settings
      POSTGRES_PASSWORD: ""
    deploy:
      replicas: ${WORKERS:-2}

  code-worker:
    <<: *perdure
    command: [worker, --task-queue, perdure-code]
    environment: *settings

  # docker compose run --rm cli run graph.yaml --task "…"
  cli:
    <<: *perdure
    profiles: [cli]
    command: [doctor]
    environment: *settings
    restart: "no"

  postgres:
    image: postgres:16
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: &database-password ${POSTGRES_PASSWORD:?set it in infra/.env}
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]
      interval: 2s
      retries: 60
    restart: unless-stopped

  schema:
    image: &admin-tools temporalio/admin-tools:${TEMPORAL_VERSION:-1.31.0}
    entrypoint: [sh, /setup/schema.sh]
    environment:
      SQL_PASSWORD: *database-password
    networks: [database]
    volumes: ["./temporal:/setup:ro"]
    depends_on:
      postgres:
        condition: service_healthy

  temporal:
    image: temporalio/server:${TEMPORAL_VERSION:-1.31.0}
    environment:
      BIND_ON_IP: 0.0.0.0
      DB: postgres12
      DB_PORT: 5432
      DYNAMIC_CONFIG_FILE_PATH: /setup/dynamic-config.yaml
      NUM_HISTORY_SHARDS: 128  # cannot be changed later
      POSTGRES_PWD: *database-password
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
    networks: [default, database]
    ports: ["127.0.0.1:7233:7233"]
    volumes: ["./temporal:/setup:ro"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 90
    depends_on:
      schema:
        condition: service_completed_successfully
    restart: unless-stopped

  namespace:
    image: *admin-tools
    entrypoint: [sh, /setup/namespace.sh]
    environment:
      RETENTION: ${RETENTION:-365d}
      TEMPORAL_ADDRESS: temporal:7233
    volumes: ["./temporal:/setup:ro"]
    depends_on:
      temporal:
        condition: service_healthy

  temporal-ui:
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    depends_on:
      temporal:
        condition: service_healthy
    restart: unless-stopped

  storage:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for credentials, so the others stay inside the container.
    # The bucket is made by the first write to it.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1
      -master.peers=none -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
      -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *storage-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["storage:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60
    restart: unless-stopped

  collector:
    image: otel/opentelemetry-collector:0.149.0
    command: [--config=/etc/collector.yaml]
    ports: ["127.0.0.1:4318:4318", "127.0.0.1:8889:8889"]
    volumes: ["./collector.yaml:/etc/collector.yaml:ro"]
    restart: unless-stopped

networks:
  database:
    internal: true

volumes:
  postgres:
  storage:
