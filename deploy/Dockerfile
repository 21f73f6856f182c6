# From the repository's root: docker build -f deploy/Dockerfile -t shotmill .
# The image holds NVRTC, and needs only the host's driver: 580 or later, for CUDA 13.
FROM python:3.12-slim-bookworm

WORKDIR /source
COPY pyproject.toml README.md deploy/constraints.txt ./
COPY pipeline pipeline
COPY flows flows
RUN pip install --no-cache-dir -c constraints.txt ".[cuda13]" \
    && useradd --create-home --uid 1000 shotmill \
    && install -d -o shotmill /lab /lab/results /lab/inputs /lab/certs

USER 1000
WORKDIR /lab
ENV HOME=/home/shotmill NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["shotmill"]
