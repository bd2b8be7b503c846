# From the repository's root: docker build --file cluster/Dockerfile --tag IMAGE .
FROM python:3.14-slim-bookworm

# torch's wheels bring CUDA, and Triton needs a C compiler. KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

WORKDIR /opt/raygest
COPY pyproject.toml README.md LICENSE ./
COPY raygest raygest
COPY jobs jobs
RUN pip install --no-cache-dir '.[rl]'

USER 1000
# GKE mounts NVIDIA's driver here. NVIDIA's own runtime adds the parts that are asked for.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:
