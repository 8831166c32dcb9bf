name: kernelpipe

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # which rotates its files

x-kernelpipe: &kernelpipe
  <<: *service
  build: {context: .., dockerfile: deploy/Dockerfile}

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 3m

x-get: &get "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"

services:
  postgres:
    <<: *service
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: &database-password ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["history:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      # Over TCP, which stays closed while the image creates the database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, prefect]

  prefect:
    <<: *kernelpipe
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_API_AUTH_STRING: &login admin:${PREFECT_PASSWORD:?set it in deploy/.env}
      # The page calls the address that it came from, and no other page may.
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: ""
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      # In parts, so that the password may hold characters that are special in a URL.
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: *database-password
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:4200/api/ready"]

  dask:
    <<: *kernelpipe
    command: dask scheduler --host 0.0.0.0 --port 8786 --dashboard-address 0.0.0.0:8787
    environment:
      # Dask would let any web page read the dashboard.
      DASK_DISTRIBUTED__SCHEDULER__DASHBOARD__BOKEH_APPLICATION__ALLOW_WEBSOCKET_ORIGIN: >-
        ["127.0.0.1:8787", "localhost:8787"]
    # The dashboard alone: whoever reaches 8786 can run code on the workers.
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:8787/health"]

  worker:
    <<: *kernelpipe
    command: >-
      dask worker tcp://dask:8786 --dashboard-address 127.0.0.1:8788
      --nthreads ${WORKER_THREADS:-2} --memory-limit ${WORKER_MEMORY:-2GB}
    deploy:
      replicas: ${WORKERS:-2}
    volumes:
      - &data ${DATA_FOLDER:-../data}:/data:ro
      - runs:/runs
      - cache:/cache
    depends_on:
      dask: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:8788/health"]

  schedule:
    <<: *kernelpipe
    command: kernelpipe schedule /job.toml
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: *login
      # For the links in its log.
      PREFECT_UI_URL: http://127.0.0.1:4200
      DASK_DISTRIBUTED__DASHBOARD__LINK: http://127.0.0.1:8787/status
    volumes:
      - ./job.toml:/job.toml:ro
      - *data
      - runs:/runs
      - cache:/cache
    depends_on:
      prefect: {condition: service_healthy}
      worker: {condition: service_healthy}
    stop_grace_period: 1m
    healthcheck:
      <<: *health
      # Prefect calls a deployment ready while something is asking for its runs.
      test:
        - CMD
        - python
        - -c
        - |
          import os, httpx
          url = os.environ["PREFECT_API_URL"] + "/deployments/name/kernelpipe/job"
          login = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":", 1))
          assert httpx.get(url, auth=login).json()["status"] == "READY"

volumes:
  history:
  runs:
  cache:
