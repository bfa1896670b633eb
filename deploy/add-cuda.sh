#!/bin/sh
# The step that makes the Dockerfile's `gpu` target from the image for CPUs.
set -eu

if pip show --quiet nvidia-cudnn-cu12 2>/dev/null; then
  echo "error: PYTHON_PACKAGES brought cuDNN for CUDA 12, which the one for CUDA 13 would overwrite." \
    "Name builds for CUDA 13 there, or build without --target gpu if no ONNX model needs the GPU." >&2
  exit 1
fi

cd /opt/despina
wheels=$(mktemp -d)
version=$(node -p 'require("./vendor/onnxruntime-node/package.json").version')
pip download --no-cache-dir --no-deps --dest "$wheels" "onnxruntime-gpu==$version"
node dist/cli/install-cuda/main.js "$wheels"/*.whl

# Above Despina's own folder, where npm would install its development packages too.
llama=$(node -p 'require("./package.json").optionalDependencies["@node-llama-cpp/linux-x64"]')
npm install --prefix /opt --no-save --cache "$wheels" "@node-llama-cpp/linux-x64-cuda@$llama"
rm -r "$wheels"

# The wheel's `cuda` and `cudnn` extras, and cuBLAS, whose version they leave open. pip keeps the versions that
# PYTHON_PACKAGES brought, so PyTorch and ONNX Runtime share one copy.
pip install --no-cache-dir 'nvidia-cublas~=13.0' 'nvidia-cuda-nvrtc~=13.0' 'nvidia-cuda-runtime~=13.0' \
  'nvidia-cudnn-cu13~=9.0' 'nvidia-cufft~=12.0' 'nvidia-curand~=10.0'

# Not LD_LIBRARY_PATH, which would also beat the libraries of a model that brings its own Python environment.
ls -d /opt/venv/lib/python3*/site-packages/nvidia/*/lib >/etc/ld.so.conf.d/nvidia-pip.conf
ldconfig

# The driver's library comes from the host.
if ldd vendor/onnxruntime-node/bin/*/linux/x64/*_cuda.so | grep 'not found' | grep -v 'libcuda\.so' >&2; then
  echo "error: the CUDA provider of ONNX Runtime $version needs these. Add them in deploy/add-cuda.sh." >&2
  exit 1
fi
