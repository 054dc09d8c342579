# One image for the Prefect server and worker, and for Dask's scheduler and workers. From the repository's root:
#   docker build -f deploy/Dockerfile -t bnp-dask .
FROM python:3.15-slim AS build
WORKDIR /source
COPY pyproject.toml README.md constraints.txt ./
COPY bnp_dask bnp_dask
COPY storage storage
COPY flows flows
RUN python -m venv /opt/bnp-dask \
    && /opt/bnp-dask/bin/pip install --no-cache-dir --constraint constraints.txt ".[s3]"

FROM python:3.15-slim
COPY --from=build /opt/bnp-dask /opt/bnp-dask
COPY deploy/prefect.yaml /opt/deploy/prefect.yaml
# Numba and Prefect need somewhere to write under any user id. Prefect's own commands are
# not started by bnp-dask, so its usage reports are switched off here too. Dask's own setting
# for malloc would halve the speed of some steps.
ENV PATH=/opt/bnp-dask/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba \
    MALLOC_TRIM_THRESHOLD_=134217728 \
    MALLOC_MMAP_THRESHOLD_=33554432 \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
RUN useradd --uid 1000 bnp
USER 1000
WORKDIR /study
CMD ["bnp-dask", "--help"]
