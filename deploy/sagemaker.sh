#!/bin/sh
# The image's `serve`, which is how SageMaker starts a container. It turns SageMaker's variables into flags.
set -e

fail() {
  echo "ERROR: $*" >&2
  exit 1
}

if [ "$SAGEMAKER_MULTI_MODEL" = true ]; then
  # Each model comes with its own folder, so the repository stays empty.
  repository=$(mktemp -d)
  ping=live
else
  repository=/opt/ml/model
  ping=ready
  model=$SAGEMAKER_TRITON_DEFAULT_MODEL_NAME
  if [ -f "$repository/config.pbtxt" ]; then
    fail "Incorrect directory structure: config.pbtxt lies at the top of the archive. Pack the model's folder itself."
  elif [ -z "$model" ]; then
    for folder in "$repository"/*/; do
      [ -d "$folder" ] || fail "No model found in model repository $repository. Pack the model's folder."
      [ -z "$model" ] || fail "More than 1 model directory found in $repository. Set SAGEMAKER_TRITON_DEFAULT_MODEL_NAME."
      model=$(basename "$folder")
    done
  elif [ ! -d "$repository/$model" ]; then
    fail "Directory with provided SAGEMAKER_TRITON_DEFAULT_MODEL_NAME $model does not exist in $repository."
  fi
  export SAGEMAKER_TRITON_DEFAULT_MODEL_NAME="$model"
  set -- "--load-model=$model" "$@"
fi
export SAGEMAKER_TRITON_PING_MODE="${SAGEMAKER_TRITON_OVERRIDE_PING_MODE:-${SAGEMAKER_TRITON_PING_MODE:-$ping}}"

# The further arguments are split at spaces, but a * in them is no pattern of files.
set -f
# Despite its name, Triton's variable for namespacing is the value of the flag.
exec despina --allow-sagemaker=true --allow-http=false --model-control-mode=explicit \
  "--model-repository=$repository" \
  "--model-namespacing=${SAGEMAKER_TRITON_DISABLE_MODEL_NAMESPACING:-true}" \
  "--allow-grpc=${SAGEMAKER_TRITON_ALLOW_GRPC:-false}" \
  "--allow-metrics=${SAGEMAKER_TRITON_ALLOW_METRICS:-false}" \
  ${SAGEMAKER_BIND_TO_PORT:+"--sagemaker-port=$SAGEMAKER_BIND_TO_PORT"} \
  ${SAGEMAKER_SAFE_PORT_RANGE:+"--sagemaker-safe-port-range=$SAGEMAKER_SAFE_PORT_RANGE"} \
  ${SAGEMAKER_TRITON_GRPC_PORT:+"--grpc-port=$SAGEMAKER_TRITON_GRPC_PORT"} \
  ${SAGEMAKER_TRITON_METRICS_PORT:+"--metrics-port=$SAGEMAKER_TRITON_METRICS_PORT"} \
  ${SAGEMAKER_TRITON_LOG_VERBOSE:+"--log-verbose=$SAGEMAKER_TRITON_LOG_VERBOSE"} \
  ${SAGEMAKER_TRITON_LOG_INFO:+"--log-info=$SAGEMAKER_TRITON_LOG_INFO"} \
  ${SAGEMAKER_TRITON_LOG_WARNING:+"--log-warning=$SAGEMAKER_TRITON_LOG_WARNING"} \
  ${SAGEMAKER_TRITON_LOG_ERROR:+"--log-error=$SAGEMAKER_TRITON_LOG_ERROR"} \
  ${SAGEMAKER_TRITON_MODEL_LOAD_GPU_LIMIT:+"--model-load-gpu-limit=0:$SAGEMAKER_TRITON_MODEL_LOAD_GPU_LIMIT"} \
  $SAGEMAKER_TRITON_ADDITIONAL_ARGS "$@"
