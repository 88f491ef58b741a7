# From the repository's root:
#
#   docker build -f deploy/Dockerfile -t hone .
#   docker build -f deploy/Dockerfile -t hone:cuda --build-arg CUDA=1 .
#   docker build -f deploy/Dockerfile -t hone:tpu --build-arg TPU=1 .
ARG CUDA=0

FROM debian:12-slim AS base-0
# For nvcc, of the major version that PyTorch's wheel is built with.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04 AS base-1

FROM base-${CUDA} AS build
ARG CUDA
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates make
COPY --from=mambaorg/micromamba:2.3.3 /bin/micromamba /usr/local/bin/
WORKDIR /opt/hone
COPY environment.yml .
COPY deploy/install-packages deploy/
RUN deploy/install-packages build
COPY . .
RUN scripts/in-env cmake -S . -B build -G Ninja -DHONE_TESTS=OFF && make build CUDA="$CUDA"
# The program finds its libraries by their paths, so the smaller environment takes the same place.
ARG TPU=0
RUN deploy/install-packages run
RUN [ "$TPU" = 0 ] || .toolchain/env/bin/pip install --no-cache-dir 'libtpu==0.0.53.*'

FROM debian:12-slim
COPY --from=build /opt/hone/.toolchain /opt/hone/.toolchain
COPY --from=build /opt/hone/build/lib /opt/hone/build/lib
COPY --from=build /opt/hone/build/bin /opt/hone/build/bin
# GKE mounts NVIDIA's driver at /usr/local/nvidia; other runtimes read the last variable.
ENV PATH=/opt/hone/build/bin:/opt/hone/.toolchain/env/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /work
CMD ["hone", "--help"]
