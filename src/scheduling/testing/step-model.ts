import assert from "node:assert/strict";
import { ensemble, validated, X_TO_Y } from "../../config/testing/configs.ts";
import { linkEnsemble } from "../ensemble/link.ts";
import { Client, Memory, tensor, valuesOf } from "./calls.ts";

export const BATCHED = `max_batch_size: 4 ${X_TO_Y}`;
export const DECOUPLED = `${BATCHED} model_transaction_policy { decoupled: true }`;

/** The model of a step. Its calls stay open until the test answers them, unless `onCall` does. */
export class StepModel {
  version = 1;
  calls = [];
  /** The inputs of each call, as they were on arrival. */
  seen = [];
  onCall = () => {};
  hasOpenSequence = () => false;

  constructor(name, config, memory) {
    this.name = name;
    this.config = config;
    this.memory = memory;
  }

  submit(call) {
    const { request, responder } = call;
    const inputs = valuesOf(request.inputs);
    call.responder = {
      respond(response, final) {
        assert.deepEqual(valuesOf(request.inputs), inputs, "an input was given back while its call ran");
        responder.respond(response, final);
      },
    };
    this.calls.push(call);
    this.seen.push(inputs);
    this.onCall(call, inputs);
  }

  get open() {
    return this.calls.filter((call) => !call.ended);
  }

  /** Responds to the oldest open call. */
  answer(values, final = true, parameters = undefined) {
    this.open[0].respond(values && this.memory.response(values, parameters), final);
  }

  /** Makes it answer from inside `submit`. */
  computes(outputsOf) {
    this.onCall = (call, inputs) => call.respond(this.memory.response(outputsOf(inputs)), true);
    return this;
  }
}

/** The models that ensembles can name. */
export class Repository {
  memory = new Memory();
  models = new Map();

  add(name, text = BATCHED) {
    return this.#keep(new StepModel(name, validated(text, name), this.memory));
  }

  /** `send` makes a call to the ensemble, which is also a model for other ensembles. */
  link(name, steps, rest = BATCHED) {
    const linked = linkEnsemble(validated(ensemble(steps, rest), name), (model) => this.models.get(model));
    this.#keep(new StepModel(name, linked.config, this.memory)).onCall = (call) => linked.run(call);
    const outputs = linked.config.output.map((output) => output.name);
    function send(x, fields = {}, context = undefined) {
      const client = new Client({ inputs: [tensor("X", x)], outputs, ...fields }, 0, context);
      linked.run(client.call);
      return client;
    }
    return { ...linked, send };
  }

  #keep(model) {
    this.models.set(model.name, model);
    return model;
  }
}
