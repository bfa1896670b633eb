import { invalid } from "../../base/status.ts";
import type { Task } from "./task.ts";

export const GENERATION: Task = {
  name: "generation",
  detect: ({ tag }) => tag === "text-generation",
  fromSafetensors: () => Promise.reject(invalid("the task generation is not supported")),
};
