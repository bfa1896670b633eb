import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

export const MARKUP = `<img src=x onerror="document.title='ran'">`;
export const ODD_NAME = `<b>it's "$(odd)" & é 100%#?`;

export const python = (body: string): string => `import time
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        reply = lambda **outputs: pb.InferenceResponse([pb.Tensor(*each) for each in outputs.items()])
${body.replace(/^/gm, "        ")}
`;

export const tensor = (side, name, type, dims, more = ""): string =>
  `${side} { name: ${JSON.stringify(name)} data_type: TYPE_${type} dims: [${dims}] ${more} }\n`;

export const step = (model, inputs, outputs): string => {
  const map = (side, pairs) =>
    Object.entries(pairs).map(([key, value]) => `${side}_map { key: "${key}" value: "${value}" }`);
  return `step { model_name: "${model}" model_version: -1 ${[...map("input", inputs), ...map("output", outputs)].join(" ")} }`;
};

const PYTHON = 'backend: "python"\n';
const X_TO_Y = tensor("input", "x", "FP32", 1) + tensor("output", "y", "FP32", 1);

/** Files by path, for each model. */
export const MODELS = {
  // Answers with what it was given, so that two requests can be compared.
  [ODD_NAME]: {
    "config.pbtxt":
      PYTHON +
      tensor("input", MARKUP, "STRING", -1) +
      tensor("input", "big", "INT64", -1) +
      tensor("input", "image", "FP32", "3, 224, 224") +
      tensor("input", "flag", "BOOL", 1, "optional: true") +
      tensor("output", "seen", "STRING", 1),
    "1/model.py": python(`import hashlib
text = inputs[${JSON.stringify(MARKUP)}][0].decode()
if text.startswith("raise"):
    raise ValueError(text)
seen = repr([(name, value.shape, value.tolist()) for name, value in sorted(inputs.items())]) + request.parameters()
return reply(seen=np.array([f"{inputs['big'][0]} digest-{hashlib.md5(seen.encode()).hexdigest()}"], object))`),
  },
  count: {
    "config.pbtxt": `${PYTHON}model_transaction_policy { decoupled: true }
${tensor("input", "upto", "INT32", 1)}${tensor("output", "word", "STRING", 1)}`,
    "1/model.py": python(`sender = request.get_response_sender()
upto = int(inputs["upto"][0])
for number in range(abs(upto)):
    if sender.is_cancelled():
        break
    sender.send(reply(word=np.array([f"word-{number}"], object)))
    time.sleep(0.02)
last = pb.InferenceResponse(error=pb.TritonError("it ran dry")) if upto < 0 else None
sender.send(last, pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)`).replace("return [self", "[self"),
  },
  // Sleeps for x seconds. A negative x ends its process.
  nap: {
    "config.pbtxt": `${PYTHON}max_batch_size: 8\n${X_TO_Y}`,
    "1/model.py": python(`if inputs["x"].min() < 0:
    __import__("os")._exit(1)
time.sleep(float(inputs["x"].max()))
return reply(y=inputs["x"] * 0)`),
  },
  twice: {
    "config.pbtxt": `platform: "ensemble" max_batch_size: 8\n${X_TO_Y}
ensemble_scheduling { ${step("nap", { x: "x" }, { y: "zero" })} ${step("nap", { x: "zero" }, { y: "y" })} }`,
  },
  broken: {
    "config.pbtxt": PYTHON + X_TO_Y,
    "1/model.py": `raise RuntimeError(${JSON.stringify(MARKUP)})`,
  },
  embed: {
    "config.pbtxt": `${PYTHON}max_batch_size: 4\n${tensor("input", "text", "STRING", 1)}${tensor("output", "embedding", "FP32", 2)}`,
    "1/model.py": python(`return reply(embedding=np.ones((len(inputs["text"]), 2), np.float32))`),
  },
  talk: {
    "config.pbtxt":
      PYTHON + tensor("input", "text_input", "STRING", 1) + tensor("output", "text_output", "STRING", 1),
    "chat_template.jinja": "{{ messages[0].content }}",
    "1/model.py": python(`return reply(text_output=inputs["text_input"])`),
  },
};

export function writeModels(repository: string, models): void {
  for (const [name, files] of Object.entries(models)) {
    mkdirSync(join(repository, name, "1"), { recursive: true });
    for (const [path, text] of Object.entries(files)) {
      mkdirSync(dirname(join(repository, name, path)), { recursive: true });
      writeFileSync(join(repository, name, path), text);
    }
  }
}
