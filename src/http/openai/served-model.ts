import { allowedOf } from "../../access/key-use.ts";
import { quote, StatusError, unavailable } from "../../base/status.ts";
import { isEnsemble, stepModels } from "../../config/tensor-specs.ts";
import { NO_PARAMETERS, type Responder } from "../../contract/inference.ts";
import type { ModelDescription, Service } from "../../service/api.ts";
import { FieldError } from "../../tensor/json/fields.ts";
import type { Allocator } from "../../tensor/json/read-tensor.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { InferenceRoutes } from "../inference/handlers.ts";
import { breachOf, type Convention, follows } from "../tasks/conventions.ts";
import type { Exchange } from "../transport/exchange.ts";
import { checkLora, type ModelIds, type Named } from "./model-ids.ts";

const MAX_LISTED_MODELS = 20;

/** Asks the model for those of the outputs that it has. */
export type Submit = (
  id: string,
  inputs: readonly Tensor[],
  outputs: readonly string[],
  responder: Responder,
) => void;

/** A request, and the model that it has reached. */
export interface Served {
  readonly exchange: Exchange;
  readonly model: ModelDescription;
  readonly lora: string | undefined;
  /** What the answer calls the model. */
  readonly id: string;
  /** The first of the route's that the model follows. */
  readonly convention: Convention;
  readonly submit: Submit;
  /** Counts the request's tensors against its limit and the server's budget. */
  readonly allocator: Allocator;
  /** The models that run its steps, and theirs, in the order of the configurations. */
  steps(): ModelDescription[];
}

/** Finds the model that a request names, or the only one that fits it. */
export class ServedModels {
  readonly ids: ModelIds;
  readonly #service: Service;
  readonly #inference: InferenceRoutes;

  constructor(service: Service, inference: InferenceRoutes, ids: ModelIds) {
    this.ids = ids;
    this.#service = service;
    this.#inference = inference;
  }

  /** Passes on its highest version, if that follows one of the conventions. */
  with(
    exchange: Exchange,
    id: string | undefined,
    conventions: readonly Convention[],
    use: (served: Served) => void,
  ): void {
    const named =
      id === undefined ? { name: this.#only(exchange, conventions) } : this.ids.read(id, exchange.call.key);
    if (exchange.record) exchange.record.model = named.name;
    this.#inference.withModel(exchange, { name: named.name, version: "" }, (model) => {
      checkLora(model, named.lora);
      const { part, convention } = this.#match(model, conventions) ?? refuse(named.name, model, conventions);
      use(this.#served(exchange, part === model ? named : { name: part.name }, part, convention));
    });
  }

  /** For another use of a request's model, if it follows that convention too. */
  also({ exchange, model }: Served, convention: Convention): Served | undefined {
    const part = this.#match(model, [convention])?.part;
    return part && this.#served(exchange, { name: part.name }, part, convention);
  }

  /** `part` is the model itself, or one of its steps. */
  #match(
    model: ModelDescription,
    conventions: readonly Convention[],
  ): { part: ModelDescription; convention: Convention } | undefined {
    for (const convention of conventions) {
      const parts =
        convention.byStep && isEnsemble(model.config) ? [model, ...this.#stepsOf(model)] : [model];
      const part = parts.find((each) => follows(each, convention));
      if (part) return { part, convention };
    }
    return undefined;
  }

  #served(exchange: Exchange, named: Named, model: ModelDescription, convention: Convention): Served {
    exchange.call.key?.allowStep(named.name);
    const submit: Submit = (id, inputs, wanted, responder) => {
      const outputs = wanted.flatMap((output) => (model.outputs.has(output) ? { name: output } : []));
      const request = { id, inputs, outputs, parameters: NO_PARAMETERS };
      this.#inference.submit(exchange, { name: named.name, version: "" }, request, true, responder);
    };
    return {
      exchange,
      model,
      lora: named.lora,
      id: this.ids.write({ ...named, name: model.name }),
      convention,
      submit,
      allocator: this.#inference.allocator(exchange),
      steps: () => this.#stepsOf(model),
    };
  }

  #stepsOf(model: ModelDescription): ModelDescription[] {
    const serving = new Map(this.#service.servingModels().map((each) => [each.name, each]));
    const found = new Set([model]);
    // A set's iterator also visits what is added meanwhile.
    for (const { config } of found) {
      for (const step of stepModels(config).flatMap((name) => serving.get(name) ?? [])) found.add(step);
    }
    return [...found].slice(1);
  }

  #only({ request, call }: Exchange, conventions: readonly Convention[]): string {
    const purposes = [...new Set(conventions.map(({ purpose }) => purpose))].join(" or ");
    // Hugging Face's clients have no field for it, but take any base URL.
    const remedy = /^\/v\d\//.test(request.url ?? "")
      ? ""
      : " Give it as a field, or put /models/NAME before the path.";
    // A choice among those that happen to be loaded would change from one request to the next.
    if (this.#service.loadsOnDemand()) {
      throw new FieldError("model", `is required, since this server loads its models on demand.${remedy}`);
    }
    if (this.#service.isStarting()) {
      throw unavailable(
        "the server is still loading its models, so it cannot tell which is meant. Retry later.",
      );
    }
    const serving = allowedOf(call.key, this.#service.servingModels());
    const fitting = serving.filter((model) => this.#match(model, conventions));
    const publicOnes = withoutStepsOf(serving, fitting);
    const [first, ...rivals] = publicOnes.length > 0 ? publicOnes : withoutStepsOf(fitting, fitting);
    if (!first) {
      const needs = conventions.map(
        ({ input, secondInput, output }) =>
          `from ${secondInput ? `${quote(secondInput)} and ` : ""}${quote(input)} to ${quote(output)}`,
      );
      throw new StatusError(
        "NOT_FOUND",
        `no ready model can ${purposes}. Load one that goes ${needs.join(", or ")}.`,
      );
    }
    if (rivals.length === 0) return first.name;
    const names = [first, ...rivals].map(({ name }, at) => (at < MAX_LISTED_MODELS ? quote(name) : "..."));
    const listed = names.slice(0, MAX_LISTED_MODELS + 1).join(", ");
    throw new FieldError("model", `is required, since several models fit this request: ${listed}.${remedy}`);
  }
}

function withoutStepsOf(
  ensembles: readonly ModelDescription[],
  models: readonly ModelDescription[],
): ModelDescription[] {
  const steps = new Set(ensembles.flatMap(({ config }) => stepModels(config)));
  return models.filter(({ name }) => !steps.has(name));
}

function refuse(name: string, model: ModelDescription, conventions: readonly Convention[]): never {
  const nearest = conventions.find(({ input }) => model.inputs.has(input)) ?? (conventions[0] as Convention);
  const orStep = nearest.byStep ? ", or a step that can" : "";
  throw new FieldError(
    "model",
    `is ${quote(name)}, which cannot ${nearest.purpose}: ${breachOf(model, nearest)}${orStep}.`,
  );
}
