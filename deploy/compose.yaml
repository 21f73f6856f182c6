# A lab on one host with NVIDIA's container toolkit. See docs/serving.md.
#   UI_LOGIN=user:password DATABASE_PASSWORD=secret docker compose -f deploy/compose.yaml up
name: shotmill

x-shotmill: &shotmill
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped

services:
  database:
    image: postgres:17.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?choose a password for PostgreSQL}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, prefect]
      interval: 5s

  certs:
    <<: *shotmill
    restart: "no"
    entrypoint: [sh, -c, "test -e certs/cluster.key || shotmill certs certs"]
    volumes: ["certs:/lab/certs"]

  scheduler:
    <<: *shotmill
    command: scheduler --host 0.0.0.0 --certs certs
    depends_on:
      certs: { condition: service_completed_successfully }
    volumes: ["certs:/lab/certs:ro"]
    ports: ["${LISTEN:-127.0.0.1}:8786:8786"]

  worker:
    <<: *shotmill
    command: worker tls://scheduler:8786 --certs certs --backend gpu
    depends_on: [scheduler]
    volumes: ["certs:/lab/certs:ro"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  serve:
    <<: *shotmill
    command: serve --host 0.0.0.0 --scheduler tls://scheduler:8786 --certs certs --backend gpu
    depends_on:
      database: { condition: service_healthy }
      scheduler: { condition: service_started }
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${UI_LOGIN:?choose a login, as user:password}
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: database
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${DATABASE_PASSWORD}
    volumes:
      - certs:/lab/certs:ro
      - results:/lab/results
      - ${INPUTS:-../inputs}:/lab/inputs:ro
      - .:/lab/deploy:ro
    ports: ["${LISTEN:-127.0.0.1}:4200:4200"]
    stop_grace_period: 40s

volumes: { certs: {}, database: {}, results: {} }
