import { invalid } from "../../base/status.ts";
import type { Task } from "./task.ts";

export const IMAGE_CLASSIFICATION: Task = {
  name: "image-classification",
  detect: ({ tag }) => tag === "image-classification",
  fromSafetensors: () => Promise.reject(invalid("the task image-classification is not supported")),
};
