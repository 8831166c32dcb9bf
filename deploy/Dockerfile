# One image serves Prefect, Dask and the schedule, since their versions must agree.
FROM python:3.15-slim

COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[s3]"

# A new volume takes its owner from the folder that it covers.
RUN useradd --create-home --uid 1000 kernelpipe \
    && install -d -o kernelpipe -g kernelpipe /runs /cache
USER 1000
WORKDIR /home/kernelpipe

# Numba and Prefect would write beside their code, which belongs to root.
ENV NUMBA_CACHE_DIR=/cache/numba
ENV PREFECT_UI_STATIC_DIRECTORY=/home/kernelpipe/prefect-ui
# Prefect would report its usage.
ENV DO_NOT_TRACK=1
ENV PREFECT_SERVER_ANALYTICS_ENABLED=false
ENV PYTHONUNBUFFERED=1

CMD ["kernelpipe", "--help"]
