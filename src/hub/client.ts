import { invalid, messageOf, quote, StatusError, unavailable } from "../base/status.ts";
import { fieldsOf, isInnerPath } from "./files.ts";
import { isCommit, isModelId, labelOf, type Reference } from "./reference.ts";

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

/** Talks to the hub. A failure that may pass is UNAVAILABLE. */
export class HubClient {
  readonly #endpoint: string;
  readonly #origin: string;
  readonly #token: string;

  constructor(env: NodeJS.ProcessEnv) {
    this.#endpoint = (env.HF_ENDPOINT?.trim() || DEFAULT_ENDPOINT).replace(/\/+$/, "");
    this.#token = env.HF_TOKEN?.trim() ?? "";
    // Neither message repeats the value, which may be a secret.
    if (!/^https?:\/\/[^@]+$/.test(this.#endpoint) || !URL.canParse(this.#endpoint)) {
      throw invalid(
        `HF_ENDPOINT must be an address such as ${DEFAULT_ENDPOINT}, without a user or password.`,
      );
    }
    if (/[^!-~]/.test(this.#token))
      throw invalid("HF_TOKEN has characters that no token has. Copy it again.");
    this.#origin = new URL(this.#endpoint).origin;
  }

  async list(reference: Reference): Promise<HubSnapshot> {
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
    const cause = error instanceof Error && error.cause instanceof Error ? error.cause : error;
    const reason = messageOf(cause) || messageOf(error);
    return unavailable(`cannot reach ${this.#origin}: ${reason}. Check the network, and HF_ENDPOINT.`);
  }

  async #get(
    url: string,
    about: Reference,
    headers: Record<string, string>,
    signal: AbortSignal,
  ): Promise<Response> {
    // The token is for the hub alone. fetch drops it too when it is sent on to a file store.
    const sendsToken = this.#token !== "" && new URL(url).origin === this.#origin;
    const credentials = sendsToken && { authorization: `Bearer ${this.#token}` };
    const response = await fetch(url, { headers: { ...headers, ...credentials }, signal });
    if (response.ok) return response;
    await response.body?.cancel();
    throw this.#refusal(response, about);
  }

  #refusal({ status, headers, url }: Response, about: Reference): StatusError {
    const code = headers.get("x-error-code");
    const model = labelOf({ ...about, revision: "main" });
    const notFound = (message: string): StatusError => new StatusError("NOT_FOUND", message);
    const { origin } = new URL(url);
    if (origin !== this.#origin && code === null) {
      return unavailable(
        `${origin}, where the hub keeps the files of ${model}, answered HTTP ${status}. Check that no proxy blocks it.`,
      );
    }
    if (status === 429) {
      const secs =
        /\bt=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1] ??
        /^\d+$/.exec(headers.get("retry-after") ?? "")?.[0];
      const more = this.#token ? "" : ", or set HF_TOKEN for a limit of your own";
      return unavailable(
        `${origin} limits how often it is asked (HTTP 429). Try again ${secs ? `in ${secs} s` : "later"}${more}.`,
      );
    }
    // It refuses public models too then, so this says nothing about the model.
    if (this.#token && status === 401 && /^Invalid credentials/.test(headers.get("x-error-message") ?? "")) {
      return invalid("the hub does not accept HF_TOKEN, which may have expired. Set a new one, or unset it.");
    }
    if (code === "RevisionNotFound") {
      return notFound(`${model} has no revision ${quote(about.revision)}. Give a branch, a tag or a commit.`);
    }
    const token = this.#token
      ? "check that HF_TOKEN may read it"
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
