# `docker build --tag despina .` makes Despina for CPUs, and `--target gpu` for NVIDIA's GPUs.
# docs/operations/deployment.md has the rest.
FROM node:24-bookworm-slim AS build
WORKDIR /opt/despina
COPY . .
RUN npm run build \
 && npm prune --omit=dev \
 && find vendor -name 'libonnxruntime.*' ! -path "*/linux/$(node -p process.arch)/*" -delete \
 && find . -mindepth 1 -maxdepth 1 ! -name dist ! -name node_modules ! -name vendor ! -name python \
      ! -name pipeline ! -name package.json ! -name LICENSE -exec rm -r {} +

FROM node:24-bookworm-slim AS cpu
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv tini \
 && rm -r /var/lib/apt/lists
# What Python models may import, as arguments to pip.
ARG PYTHON_PACKAGES=numpy
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir $PYTHON_PACKAGES
COPY --from=build /opt/despina /opt/despina
COPY deploy/launch.sh /opt/bin/despina
COPY deploy/launch.sh /opt/bin/tritonserver
COPY deploy/sagemaker.sh /opt/bin/serve
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true \
      com.amazonaws.sagemaker.capabilities.multi-models=true
# Only /tmp is written to. HOME and USER also serve a user id that the image does not know.
ENV PATH=/opt/bin:/opt/venv/bin:$PATH HOME=/tmp USER=despina
# A number, so that Kubernetes can verify runAsNonRoot.
USER 1000:1000
EXPOSE 8000 8001 8002
# KServe passes `tritonserver` as the first argument, so the arguments must be a whole command.
ENTRYPOINT []
CMD ["despina", "--model-repository=/models"]

FROM cpu AS gpu
USER 0:0
COPY deploy/add-cuda.sh /opt/add-cuda.sh
RUN sh /opt/add-cuda.sh
USER 1000:1000
# Some Kubernetes platforms mount the driver here, and leave it to the image to look.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# NVIDIA_VISIBLE_DEVICES is left to `--gpus` and the device plugin. As `all` here, it could give a pod that
# asked for no GPU those of other pods.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The last stage is what a build without --target makes.
FROM cpu
