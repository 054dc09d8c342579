# Prefect's server on PostgreSQL, a Prefect worker, and a Dask cluster. See docs/deployment.md.
# Every port asks for a password or a certificate, and the two that are published are on loopback.
name: bnp-dask

x-image: &image
  image: bnp-dask
  pull_policy: never
  user: ${BNP_USER:?Set BNP_USER to the owner of the study folder, as uid:gid}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]

x-dask-tls: &dask-tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /run/secrets/ca.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /run/secrets/cluster.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /run/secrets/cluster.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /run/secrets/cluster.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /run/secrets/cluster.key
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /run/secrets/cluster.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /run/secrets/cluster.key

x-certificates: &certificates [ca.pem, cluster.pem, cluster.key]
x-study: &study ["${BNP_FOLDER:?Set BNP_FOLDER to the folder of study.toml}:/study"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      retries: 24

  prefect-server:
    <<: *image
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_LOGIN:?Set PREFECT_LOGIN as user:password}
      PREFECT_SERVER_UI_API_URL: /api
      # With leases in memory, restarting the server would end a healthy run.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
    ports: [127.0.0.1:4200:4200]
    networks: [default, database]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 36

  prefect-worker:
    <<: *image
    working_dir: /opt/deploy
    command:
      - sh
      - -ec
      - |
        prefect work-pool create bnp-dask --type process --overwrite
        prefect --no-prompt deploy --all
        exec prefect worker start --pool bnp-dask
    environment:
      <<: *dask-tls
      PREFECT_API_URL: http://prefect-server:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN}
      BNP_STUDY: /study/study.toml
      BNP_CRON: ${BNP_CRON:-0 2 * * *}
      BNP_TIMEZONE: ${BNP_TIMEZONE:-UTC}
    volumes: *study
    secrets: *certificates
    depends_on:
      prefect-server: { condition: service_healthy }

  # Holds the network that the scheduler and its login share, so that either can restart without the other.
  scheduler-network:
    <<: *image
    command: sleep infinity
    networks:
      default: { aliases: [dask-scheduler] }
    ports: [127.0.0.1:8787:8080]

  dask-scheduler:
    <<: *image
    command: dask scheduler --protocol tls --port 8786 --dashboard-address 127.0.0.1:8787
    network_mode: service:scheduler-network
    environment: *dask-tls
    secrets: *certificates

  dask-worker:
    <<: *image
    command: >-
      dask worker tls://dask-scheduler:8786 --protocol tls --nthreads 1
      --memory-limit ${WORKER_MEMORY:-4GB} --dashboard-address 127.0.0.1:0
    environment: *dask-tls
    volumes: *study
    secrets: *certificates
    scale: ${WORKERS:-2}
    depends_on: [dask-scheduler]

  # Dask's dashboard has no login of its own.
  dashboard:
    image: caddy:2
    restart: unless-stopped
    network_mode: service:scheduler-network
    environment:
      DASHBOARD_HASH: ${DASHBOARD_HASH:?Set DASHBOARD_HASH to the output of caddy hash-password}
    volumes: [./Caddyfile:/etc/caddy/Caddyfile:ro]

networks:
  database: { internal: true }

volumes:
  postgres:

secrets:
  ca.pem: { file: certificates/ca.pem }
  cluster.pem: { file: certificates/cluster.pem }
  cluster.key: { file: certificates/cluster.key }
