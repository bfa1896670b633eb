import type { Tenant, TokenKind } from "../base/tenant.ts";
import type { Rule } from "./access.ts";
import type { Account } from "./account.ts";

/** What the access log says of a key's use. */
export interface UsageRecord {
  keyName: string | undefined;
  tokens: number | undefined;
}

/** One request's use of its key: which models it may reach, and what it spends. */
export class KeyUse implements Tenant {
  readonly #account: Account;
  readonly #record: UsageRecord | undefined;
  #isCounted = false;
  #running = 0;
  #steps: string[] | undefined;

  constructor(account: Account, record: UsageRecord | undefined) {
    this.#account = account;
    this.#record = record;
  }

  get name(): string | undefined {
    return this.#account.name;
  }

  get hasList(): boolean {
    return this.#account.hasList;
  }

  allows(model: string): boolean {
    return this.#account.allows(model) || this.#steps?.includes(model) === true;
  }

  /** For a route that calls a step of an allowed ensemble itself. */
  allowStep(model: string): void {
    if (!this.allows(model)) this.#steps = [...(this.#steps ?? []), model];
  }

  permit(model: string): void {
    if (!this.allows(model)) throw this.#account.forbid("and this one is not on it. Use one that is.");
  }

  /** For what reaches beyond any one model. */
  permitAll(what: string): void {
    if (this.#account.hasList) throw this.#account.forbid(`and ${what}. Use a key that has no list.`);
  }

  /**
   * Every route and RPC passes here, with the model that it names or else "". One that names none, and does not
   * say that it keeps to the list, is closed to a key with a list.
   */
  permitRoute({ group, keepsToList }: Rule, model: string): void {
    if (keepsToList) return;
    if (model !== "") this.permit(model);
    else if (group !== "health") this.permitAll("this request is about the whole server");
  }

  /** A configuration or a file could reach any model, and an ensemble's steps may serve others. */
  permitControl(parameters: ReadonlyMap<string, unknown>): void {
    if ([...parameters.values()].some((value) => value !== false))
      this.permitAll("so its loads and unloads may have no parameters");
  }

  /** For a request that is about to cause a load. It is counted when it calls the model. */
  checkQuotas(): void {
    if (!this.#isCounted) this.#account.checkQuotas();
  }

  /** Only the request's first call is counted, and can be refused. `callEnded` must follow. */
  beginCall(openSequence?: "continues" | "ends"): void {
    if (!this.#isCounted) {
      // An end frees the sequence's slot, and comes only once.
      if (openSequence !== "ends") this.#account.checkQuotas(openSequence === "continues");
      this.#account.spendRequest();
      this.#isCounted = true;
    }
    if (this.#running++ === 0) this.#account.running += 1;
  }

  callEnded(): void {
    if (--this.#running === 0) this.#account.running -= 1;
  }

  sequenceId(id: bigint | string, from: "client" | "model" = "model"): bigint | string {
    return this.#account.sequences.translate(id, from);
  }

  spendTokens(kind: TokenKind, count: number): void {
    this.#account.spendTokens(kind, count);
    if (this.#record) this.#record.tokens = (this.#record.tokens ?? 0) + count;
  }
}

/** Those of a list that the key may see. */
export function allowedOf<T extends { readonly name: string }>(key: KeyUse | undefined, all: T[]): T[] {
  return key ? all.filter(({ name }) => key.allows(name)) : all;
}
