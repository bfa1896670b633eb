import { invalid } from "../../base/status.ts";
import type { Task } from "./task.ts";

export const IMAGE_EMBEDDING: Task = {
  name: "image-embedding",
  detect: ({ tag }) => tag === "image-feature-extraction",
  fromSafetensors: () => Promise.reject(invalid("the task image-embedding is not supported")),
};
