import { type Clock, US_PER_SECOND } from "../base/clock.ts";
import { OverQuota, quote, StatusError } from "../base/status.ts";
import { HELD_TOKENS, type TokenKind } from "../base/tenant.ts";
import { counter } from "../metrics/families.ts";
import { type Page, showLabels, withLabel } from "../metrics/page.ts";
import type { Limits } from "./key-file.ts";
import { Quota } from "./quota.ts";
import type { SequenceSpace } from "./sequence-ids.ts";

const KEY_METRICS = {
  requests: counter("despina_key_requests_total", "Inference requests that a key's limits let in"),
  refusals: counter("despina_key_refusals_total", "Requests that a key's limits refused, by limit"),
  tokens: counter("despina_key_tokens_total", "Tokens that models took and made for a key"),
} as const;

/** What the keys of one name share. It outlives changes to their file. Those with no name have one together. */
export class Account {
  readonly name: string | undefined;
  readonly sequences: SequenceSpace;
  /** Requests with a call to a model that has not ended. */
  running = 0;
  #models: RegExp | undefined;
  readonly #requestQuota: Quota;
  readonly #tokenQuota: Quota;
  #requests = 0;
  readonly #refusals = { models: 0, requests: 0, tokens: 0 };
  readonly #tokens: Record<TokenKind, number> = { input: 0, output: 0, estimated: 0 };

  constructor(name: string | undefined, sequences: SequenceSpace, clock: Clock) {
    this.name = name;
    this.sequences = sequences;
    this.#requestQuota = new Quota(clock);
    this.#tokenQuota = new Quota(clock);
  }

  get hasList(): boolean {
    return this.#models !== undefined;
  }

  setLimits({ models, requests, tokens }: Limits): void {
    this.#models = models && !models.includes("*") ? patternOf(models) : undefined;
    this.#requestQuota.setRate(requests);
    this.#tokenQuota.setRate(tokens);
  }

  allows(model: string): boolean {
    return this.#models?.test(model) ?? true;
  }

  /** `what` is the same for a model that exists and one that does not, and names neither. */
  forbid(what: string): StatusError {
    this.#refusals.models += 1;
    return new StatusError("PERMISSION_DENIED", `${this.#label} is limited to a list of models, ${what}`);
  }

  /** A gap would spoil a sequence, and a wait could end it. So one that is open may borrow, within a bound. */
  checkQuotas(continuesSequence = false): void {
    const requestsUs = this.#requestQuota.waitUs(continuesSequence);
    const tokensUs = this.#tokenQuota.waitUs(continuesSequence);
    if (requestsUs > 0 || tokensUs > 0) {
      const quota = requestsUs >= tokensUs ? "requests" : "tokens";
      throw this.#overQuota(quota, `has used up its quota of ${quota}`, Math.max(requestsUs, tokensUs));
    }
    // What a request costs is known only as it ends.
    if (!continuesSequence && this.running * HELD_TOKENS >= this.#tokenQuota.left())
      throw this.#overQuota("tokens", "has too few tokens left for another request at once", US_PER_SECOND);
  }

  spendRequest(): void {
    this.#requests += 1;
    this.#requestQuota.spend(1);
  }

  spendTokens(kind: TokenKind, count: number): void {
    this.#tokens[kind] += count;
    this.#tokenQuota.spend(count);
  }

  addTo(page: Page): void {
    const labels = showLabels([["key_name", this.name ?? ""]]);
    page.add(KEY_METRICS.requests, labels, this.#requests);
    for (const [limit, count] of Object.entries(this.#refusals))
      page.add(KEY_METRICS.refusals, withLabel(labels, "limit", limit), count);
    for (const [kind, count] of Object.entries(this.#tokens))
      page.add(KEY_METRICS.tokens, withLabel(labels, "kind", kind), count);
  }

  get #label(): string {
    return `the API key named ${quote(this.name ?? "")}`;
  }

  #overQuota(quota: "requests" | "tokens", what: string, waitUs: number): OverQuota {
    this.#refusals[quota] += 1;
    return new OverQuota(`${this.#label} ${what}`, Math.ceil(waitUs / 1000));
  }
}

/** Each piece between stars is taken where it first fits, so that no name can make the match slow. */
function patternOf(models: readonly string[]): RegExp {
  let groups = 0;
  const sources = models.map((model) => {
    const [first, ...rest] = model.split("*").map((piece) => piece.replace(/[\\^$.+?()[\]{}|]/g, "\\$&"));
    const last = rest.pop();
    const middle = rest.map((piece) => `(?=(.*?${piece}))(?:\\${++groups})`).join("");
    return last === undefined ? first : `${first}${middle}.*${last}`;
  });
  return new RegExp(`^(?:${sources.join("|")})$`);
}
