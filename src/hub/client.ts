import { invalid, messageOf, quote, StatusError, unavailable } from "../base/status.ts";
import { Connection } from "./connection.ts";
import { fieldsOf, isInnerPath } from "./files.ts";
import { findLogin, type Login } from "./home.ts";
import { RateLimited, RateLimitWaits } from "./rate-limit.ts";
import { isCommit, isModelId, labelOf, type Reference } from "./reference.ts";
import type { HubReport } from "./report.ts";

export interface HubFile {
  readonly path: string;
  readonly size: number;
  /** In hex: SHA-256 for a large file, and Git's SHA-1 for the others. */
  readonly digest: string | undefined;
}

/** One commit of a model. */
export interface HubSnapshot {
  readonly commit: string;
  readonly pipelineTag: string | undefined;
  readonly baseModel: string | undefined;
  readonly files: readonly HubFile[];
}

const DEFAULT_ENDPOINT = "https://huggingface.co";
const LISTING_TIMEOUT_MS = 20_000;
const MAX_FILES = 100_000;
const BAD_TOKEN = /^Invalid credentials|token.* expired/i;

/** Talks to the hub. A failure that may pass is UNAVAILABLE. */
export class HubClient implements AsyncDisposable {
  readonly waits: RateLimitWaits;
  readonly #endpoint: string;
  readonly #origin: string;
  readonly #connection: Connection;
  readonly #report: HubReport;
  #login: Login | undefined;

  constructor(env: NodeJS.ProcessEnv, report: HubReport) {
    this.#endpoint = (env.HF_ENDPOINT?.trim() || DEFAULT_ENDPOINT).replace(/\/+$/, "");
    // The message does not repeat the value, which may hold a secret.
    if (!/^https?:\/\/[^@]+$/.test(this.#endpoint) || !URL.canParse(this.#endpoint)) {
      throw invalid(
        `HF_ENDPOINT must be an address such as ${DEFAULT_ENDPOINT}, without a user or password.`,
      );
    }
    this.#origin = new URL(this.#endpoint).origin;
    this.#login = findLogin(env, report);
    this.#connection = new Connection(env);
    this.#report = report;
    this.waits = new RateLimitWaits(report);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#connection[Symbol.asyncDispose]();
  }

  /** Unless it `mayWait`, a rate limit is a failure like any other. */
  async list(reference: Reference, mayWait: boolean): Promise<HubSnapshot> {
    for (;;) {
      try {
        return await this.#list(reference);
      } catch (error) {
        if (!mayWait || !(await this.waits.waitOut(error))) throw error;
      }
    }
  }

  async #list(reference: Reference): Promise<HubSnapshot> {
    const { listFiles, modelInfo } = await import("@huggingface/hub");
    const signal = AbortSignal.timeout(LISTING_TIMEOUT_MS);
    const access = {
      hubUrl: this.#endpoint,
      fetch: (url: string | URL | Request) => this.#get(String(url), reference, {}, signal),
    };
    try {
      const { id, revision } = reference;
      const info = await modelInfo({ ...access, name: id, revision, additionalFields: ["sha", "cardData"] });
      if (!isCommit(info.sha)) throw new Error("its answer names no commit");
      const files: HubFile[] = [];
      const tree = listFiles({
        ...access,
        repo: { type: "model", name: id },
        revision: info.sha,
        recursive: true,
      });
      for await (const { type, path, size, oid, lfs } of tree) {
        if (type === "file" && isInnerPath(path)) files.push({ path, size, digest: lfs?.oid ?? oid });
        if (files.length >= MAX_FILES) break;
      }
      const [base, ...more] = [fieldsOf(info.cardData).base_model].flat();
      const baseModel = typeof base === "string" && isModelId(base) && more.length === 0 ? base : undefined;
      return { commit: info.sha, pipelineTag: info.task, baseModel, files };
    } catch (error) {
      throw this.failure(error);
    }
  }

  /** The file from `offset` on if the status is 206, and else the whole of it. */
  openFile(at: Reference, path: string, offset: number, signal: AbortSignal): Promise<Response> {
    const encoded = path.split("/").map(encodeURIComponent).join("/");
    const headers: Record<string, string> = offset > 0 ? { range: `bytes=${offset}-` } : {};
    return this.#get(`${this.#endpoint}/${at.id}/resolve/${at.revision}/${encoded}`, at, headers, signal);
  }

  failure(error: unknown): StatusError {
    if (error instanceof StatusError) return error;
    let cause = error;
    while (cause instanceof Error && cause.cause instanceof Error) cause = cause.cause;
    if (cause instanceof StatusError) return cause;
    const reason = messageOf(cause) || messageOf(error);
    return unavailable(
      `cannot reach ${this.#origin}: ${reason}. Check the network, and ${this.#connection.settings}.`,
    );
  }

  async #get(
    url: string,
    about: Reference,
    headers: Record<string, string>,
    signal: AbortSignal,
  ): Promise<Response> {
    // The token is for the hub alone. fetch drops it too when it is sent on to a file store.
    const login = new URL(url).origin === this.#origin ? this.#login : undefined;
    const credentials = login && { authorization: `Bearer ${login.token}` };
    const response = await this.#connection.get(url, { ...headers, ...credentials }, signal);
    if (response.ok) return response;
    await response.body?.cancel();
    const message = response.headers.get("x-error-message") ?? "";
    if (!login || response.status !== 401 || !BAD_TOKEN.test(message)) throw this.#refusal(response, about);
    // It refuses public models too then, so this says nothing about the model.
    const refusal = `the hub does not accept ${login.name}, which may have expired`;
    if (!login.isStored) throw invalid(`${refusal}. Set a new one, or unset it.`);
    if (this.#login) this.#report.warn(`${refusal}. Going on without it; to renew it, run hf auth login.`);
    this.#login = undefined;
    return this.#get(url, about, headers, signal);
  }

  #refusal({ status, headers, url }: Response, about: Reference): StatusError {
    const code = headers.get("x-error-code");
    const model = labelOf({ ...about, revision: "main" });
    const notFound = (message: string): StatusError => new StatusError("NOT_FOUND", message);
    const { origin } = new URL(url);
    if (status === 429) return new RateLimited(origin, headers, this.#login !== undefined);
    if (origin !== this.#origin && code === null) {
      return unavailable(
        `${origin}, where the hub keeps the files of ${model}, answered HTTP ${status}. Check that no proxy blocks it.`,
      );
    }
    if (code === "RevisionNotFound") {
      return notFound(`${model} has no revision ${quote(about.revision)}. Give a branch, a tag or a commit.`);
    }
    const token = this.#login
      ? `check that ${this.#login.name} may read it`
      : "set HF_TOKEN to a token that may read it";
    if (code === "GatedRepo") {
      return notFound(`${model} is gated. Accept its terms at ${this.#endpoint}/${about.id}, and ${token}.`);
    }
    if ([401, 403, 404].includes(status)) {
      return notFound(
        `the hub does not offer ${model} (HTTP ${status}). Check the name; if it is private, ${token}.`,
      );
    }
    return unavailable(`${this.#origin} answered HTTP ${status} for ${model}. Try again later.`);
  }
}
