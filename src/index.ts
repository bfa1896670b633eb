/** All that the package exports. Every model imports this file, so it loads the server and the client late. */
export type { Inference } from "./api/inference.ts";
export { defineModel } from "./api/model.ts";
export type { Datatype, Tensor, TensorInput } from "./api/tensor.ts";
export { StatusError } from "./base/status.ts";
