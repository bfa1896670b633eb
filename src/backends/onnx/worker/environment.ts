import { Api, type Pointer } from "./api.ts";
import { Values } from "./values.ts";

const LOG_WARNINGS = 2;

/** What all the sessions of a process share. */
export class Environment implements Disposable {
  readonly api: Api;
  readonly values: Values;
  readonly pointer: Pointer;

  constructor(library: string) {
    this.api = new Api(library);
    this.pointer = this.api.get("CreateEnv", LOG_WARNINGS, "despina");
    this.values = new Values(this.api);
  }

  [Symbol.dispose](): void {
    this.api.release.Env(this.pointer);
  }
}
