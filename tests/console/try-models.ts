import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { MARKUP, python, tensor, writeModels } from "./models.ts";

const PYTHON = 'backend: "python"\n';
const DECOUPLED = `${PYTHON}model_transaction_policy { decoupled: true }\n`;
const streaming = (body) =>
  python(
    `sender = request.get_response_sender()\n${body}\nsender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)`,
  ).replace("return [self", "[self");

export const EXAMPLES = fileURLToPath(new URL("../../examples/models", import.meta.url));
/** What the model "scripted" says. */
export const PIECES = ["Despina", " is", " a", " moon", MARKUP];

export const MIRROR = {
  "config.pbtxt":
    PYTHON +
    tensor("input", "x", "FP32", "-1, -1") +
    tensor("input", "blob", "STRING", -1, "optional: true") +
    tensor("input", "size", "INT32", -1, "optional: true") +
    tensor("output", "y", "FP32", "-1, -1") +
    tensor("output", "same", "STRING", -1) +
    tensor("output", "red", "UINT8", "-1, -1, 3"),
  "1/model.py": python(`if inputs["x"].min() < 0:
    return pb.InferenceResponse(error=pb.TritonError("input 'x' is negative", pb.TritonError.INVALID_ARG))
outputs = {"y": inputs["x"]}
if "blob" in inputs:
    outputs["same"] = inputs["blob"]
if "size" in inputs:
    outputs["y"] = np.arange(inputs["size"].prod(), dtype=np.float32).reshape(inputs["size"]) / 8
    outputs["red"] = np.full((16, 24, 3), [255, 0, 0], np.uint8)
return reply(**outputs)`),
};

/** Repeats its prompt. After "on and on" it does not stop by itself. */
export const PARROT = {
  "config.pbtxt":
    DECOUPLED + tensor("input", "text_input", "STRING", 1) + tensor("output", "text_output", "STRING", 1),
  "chat_template.jinja": "{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}",
  "1/model.py": streaming(`sender.send(reply(text_output=inputs["text_input"]))
while inputs["text_input"][0].endswith(b"on and on;") and not sender.is_cancelled():
    sender.send(reply(text_output=np.array([" more"], object)))
    time.sleep(0.02)`),
};

const OWN = {
  mirror: MIRROR,
  flood: {
    "config.pbtxt":
      DECOUPLED + tensor("input", "count", "INT32", "-1, -1") + tensor("output", "y", "FP32", 1024),
    "1/model.py": streaming(`for number in range(inputs["count"].item()):
    sender.send(reply(y=np.full(1024, number, np.float32)))`),
  },
  parrot: PARROT,
};

/** Those above, the tiny models of the hub's tasks, and a GGUF model. */
export function writeTryModels(repository: string): void {
  writeModels(repository, OWN);
  const script = `
import json, pathlib, sys
from kit import gguf_models, task_models as tasks
folder = pathlib.Path(sys.argv[1])
for write in (tasks.ranker, tasks.reader, tasks.classifiers, tasks.viewer, tasks.listener):
    write(folder)
gguf_models.write_scripted(folder / "scripted/1/model.gguf", json.loads(sys.argv[2]))`;
  execFileSync("python3", ["-c", script, repository, JSON.stringify(PIECES)], {
    cwd: fileURLToPath(new URL("..", import.meta.url)),
  });
}
