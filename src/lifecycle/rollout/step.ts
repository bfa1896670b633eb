import type { Call } from "../../contract/call.ts";
import { SEQUENCE_START, type SequenceId } from "../../contract/inference.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { StepVersions } from "../../model/ensemble.ts";
import type { Generation } from "../../model/generation.ts";
import type { Rollout } from "./rollout.ts";

/** An ensemble's step that names no version, of a model with a split or a shadow. */
export class RolloutStep implements StepVersions {
  readonly name: string;
  readonly version: number;
  readonly config: ModelConfig;
  readonly main: Generation;
  readonly members: readonly Generation[];
  readonly #rollout: Rollout;

  constructor(rollout: Rollout, main: Generation) {
    this.#rollout = rollout;
    this.main = main;
    this.members = rollout.candidates();
    this.name = main.name;
    this.version = main.version;
    this.config = main.config;
  }

  live(): Generation[] {
    return this.#rollout.live();
  }

  /** An ensemble that has been linked anew meanwhile keeps to the generations that it has leased. */
  choose({ request, context }: Call): Generation {
    const { sequenceId: id, flags } = request;
    const open =
      id !== undefined && !(flags & SEQUENCE_START) && this.members.find((each) => each.hasOpenSequence(id));
    if (open) return open;
    const rollout = this.#rollout;
    const { routing } = context;
    const earlier = this.#member(routing?.versions?.get(rollout));
    if (earlier && id === undefined) return earlier;
    const chosen = this.#member(rollout.choose(routing, request)?.version) ?? this.main;
    if (routing && !earlier) routing.versions = (routing.versions ?? new Map()).set(rollout, chosen.version);
    return chosen;
  }

  submit(call: Call): void {
    this.#rollout.withShadow(call, this.choose(call), (live) => live.submit(call));
  }

  hasOpenSequence(id: SequenceId): boolean {
    return this.members.some((each) => each.hasOpenSequence(id));
  }

  #member(version: number | undefined): Generation | undefined {
    return this.members.find((each) => each.version === version);
  }
}
