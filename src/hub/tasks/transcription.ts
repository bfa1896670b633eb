import { invalid, quote } from "../../base/status.ts";
import { ensembleOf, same } from "../ensemble.ts";
import { input, OPTIONAL, output } from "../folder.ts";
import { architectureOf } from "../model-config.ts";
import type { Source } from "../source.ts";
import { readCheckpoint, transformersStep } from "../transformers/step.ts";
import type { Task } from "./task.ts";

const OPTIONS = {
  language: "STRING",
  prompt: "STRING",
  task: "STRING",
  temperature: "FP32",
  timestamps: "BOOL",
};
const OUTPUTS = { text: "STRING", detected_language: "STRING", duration: "FP32", segments: "STRING" };
const DECLARATIONS = [
  input("audio", "STRING"),
  ...Object.entries(OPTIONS).map(([name, type]) => input(name, type, [1], OPTIONAL)),
  ...Object.entries(OUTPUTS).map(([name, type]) => output(name, type)),
];
const IMPORTS = [
  "audio_file.py",
  "job_loop.py",
  "speech_ctc.py",
  "speech_whisper.py",
  "token_batch.py",
  "token_scheduler.py",
  "transcript.py",
  "uploads.py",
];

export const TRANSCRIPTION: Task = {
  name: "transcription",
  detect: ({ tag, architecture }) =>
    tag === "automatic-speech-recognition" || /^WhisperForConditionalGeneration$|ForCTC$/.test(architecture),

  async fromSafetensors(source) {
    const kind = kindOf(source);
    const step = transformersStep(await readCheckpoint(source), {
      script: "transcription.py",
      imports: IMPORTS,
      requirements: ["av>=14"],
      declarations: DECLARATIONS,
      parameters: { kind, max_duration_secs: 3600, slots: kind === "ctc" ? 4 : 8, max_requests: 64 },
      inputs: same("audio", ...Object.keys(OPTIONS)),
      outputs: same(...Object.keys(OUTPUTS)),
    });
    return ensembleOf(source, { declarations: DECLARATIONS }, [step]);
  },
};

function kindOf({ files, config }: Source): "whisper" | "ctc" {
  const architecture = architectureOf(config);
  if (architecture.endsWith("ForCTC")) return "ctc";
  if (config.model_type === "whisper") return "whisper";
  throw invalid(
    `${files.label} ${architecture ? `is a ${quote(architecture)}` : "names no architecture of transformers"}. ` +
      "For speech to text, Despina runs Whisper and CTC models, such as hf:openai/whisper-tiny and " +
      "hf:facebook/wav2vec2-base-960h. Serve any other from a Python model.",
  );
}
