# The one Prefect server of several hosts, on PostgreSQL. Workers run on the hosts themselves.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 24) GEMBA_PREFECT__AUTH=gemba:$(openssl rand -hex 24)
#   docker compose -f deployments/compose.yaml up --detach
#
# Whoever has the password can run code on every host, so the port is open on loopback only.
# Reach it through an SSH tunnel or a proxy with TLS, or set GEMBA_BIND to a private address.
name: gemba

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the socket also answers while the database is first being made.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 2s
      retries: 30

  server:
    image: prefecthq/prefect:3.10.0-python3.15
    restart: unless-stopped
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    depends_on:
      database:
        condition: service_healthy
    ports:
      - ${GEMBA_BIND:-127.0.0.1}:4200:4200
    volumes:
      - server:/var/lib/prefect
    environment:
      PREFECT_HOME: /var/lib/prefect
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@database/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${GEMBA_PREFECT__AUTH:?set it to user:password}
      # GEMBA_URL is the address at which a browser finds the server.
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: ${GEMBA_URL:-http://127.0.0.1:4200}
      PREFECT_SERVER_UI_API_URL: ${GEMBA_URL:-http://127.0.0.1:4200}/api
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,flow_runs
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      DO_NOT_TRACK: "1"

volumes:
  database:
  server:
