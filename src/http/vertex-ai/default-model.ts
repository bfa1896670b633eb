import { invalid, quote, unavailable } from "../../base/status.ts";
import type { Service } from "../../service/api.ts";

/** The model of the requests that name none. Chosen once, so that a later load never takes them over. */
export class DefaultModel {
  readonly #service: Service;
  readonly #given: string | undefined;
  #chosen: string | undefined;

  constructor(service: Service, given: string | undefined) {
    this.#service = service;
    this.#given = given;
  }

  /** Throws until the first models have loaded, and then if there is no such model. */
  name(): string {
    if (this.#service.isStarting()) throw unavailable("the server is still loading its models. Retry later.");
    this.#chosen ??= this.#choose();
    return this.#chosen;
  }

  #choose(): string {
    const given = this.#given;
    const names = this.#service.servingModels().map(({ name }) => name);
    const remedy = `Name one with --vertex-ai-default-model. These serve: ${names.join(", ") || "none"}.`;
    if (given !== undefined) {
      if (names.includes(given) || this.#service.loadsOnDemand()) return given;
      throw invalid(`Expect the default model ${quote(given)} is loaded. ${remedy}`);
    }
    const [only, another] = names;
    if (only !== undefined && another === undefined) return only;
    throw invalid(
      `Expect the model repository contains only a single model if default model is not specified. ${remedy}`,
    );
  }
}
