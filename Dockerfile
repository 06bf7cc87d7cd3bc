# CuPy's wheels bring the CUDA libraries and the host brings the driver, so no CUDA image is needed.
FROM python:3.12-slim

# cuda12 runs on drivers from 525 on, and cuda13 on those from 580 on.
ARG CUDA_EXTRA=cuda12

COPY pyproject.toml README.md /src/
COPY gpukmeans /src/gpukmeans
# The cache is open to all, so that `docker run --user` works too.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/src[cli,plot,${CUDA_EXTRA}]" \
    && useradd --create-home --uid 1000 kmeans \
    && install --directory --mode 1777 /cache

ENV NUMBA_CACHE_DIR=/cache/numba \
    TRITON_CACHE_DIR=/cache/triton \
    CUPY_CACHE_DIR=/cache/cupy \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

USER 1000
WORKDIR /home/kmeans
CMD ["gpukmeans", "check"]
