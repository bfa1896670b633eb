import { invalid } from "../../base/status.ts";
import type { Task } from "./task.ts";

export const TRANSCRIPTION: Task = {
  name: "transcription",
  detect: ({ tag }) => tag === "automatic-speech-recognition",
  fromSafetensors: () => Promise.reject(invalid("the task transcription is not supported")),
};
