/** All that the package exports. Every model imports this file, so it loads the server and the client late. */
import type { Client, ClientOptions, Server, ServerOptions } from "./api/control.ts";

export type { Inference } from "./api/inference.ts";
export { defineModel, type ModelDefinition } from "./api/model.ts";
export type { Datatype, Tensor, TensorInput } from "./api/tensor.ts";
export { StatusError } from "./base/status.ts";
export type { Client, ClientOptions, Server, ServerOptions };

/** Starts a server inside this program, and resolves when its models are ready. */
export async function startServer(options: ServerOptions): Promise<Server> {
  return (await import("./library/server.ts")).startServer(options);
}

/** Connects to the gRPC port of Despina or of Triton, given as `host:port`. */
export async function connect(address: string, options: ClientOptions = {}): Promise<Client> {
  return (await import("./library/client.ts")).connect(address, options);
}
