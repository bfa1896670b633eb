import { ignored, refused } from "../flag.ts";
import { anyText, bool, integer, pair, port } from "../values.ts";

const NO_SAGEMAKER = "Despina has no SageMaker endpoint.";
const NO_VERTEX_AI = "Despina has no Vertex AI endpoint.";
const WAY_OUT = "Set it to false, and send requests to /v2/models/NAME/infer on --http-port.";

export const CLOUD_FLAGS = {
  allowSagemaker: refused("allow-sagemaker", bool, `${NO_SAGEMAKER} ${WAY_OUT}`, { onlyWhen: (on) => on }),
  sagemakerPort: ignored("sagemaker-port", port, NO_SAGEMAKER),
  sagemakerRange: ignored("sagemaker-safe-port-range", pair(port, "-", port), NO_SAGEMAKER),
  sagemakerThreads: ignored("sagemaker-thread-count", integer(), NO_SAGEMAKER),
  allowVertexAi: refused("allow-vertex-ai", bool, `${NO_VERTEX_AI} ${WAY_OUT}`, { onlyWhen: (on) => on }),
  vertexAiPort: ignored("vertex-ai-port", port, NO_VERTEX_AI),
  vertexAiThreads: ignored("vertex-ai-thread-count", integer(), NO_VERTEX_AI),
  vertexAiModel: ignored("vertex-ai-default-model", anyText("NAME"), NO_VERTEX_AI),
};
