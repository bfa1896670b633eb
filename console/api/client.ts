import { secretHeaders } from "./secrets.ts";

/** A status of 0 means that the server was not reached. */
export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }

  get isRefusal(): boolean {
    return this.status === 401 || this.status === 403;
  }
}

export function toApiError(thrown: unknown): ApiError {
  return thrown instanceof ApiError ? thrown : new ApiError(0, "The server cannot be reached.");
}

/** With this tab's keys. A body makes it a POST. */
export function call(
  path: string,
  signal: AbortSignal | null,
  body?: BodyInit,
  more: readonly [string, string][] = [],
): Promise<Response> {
  const method = body === undefined ? "GET" : "POST";
  return request(path, { method, body, signal, headers: [...secretHeaders(), ...more] });
}

/** Paths are relative to the page, so that a proxy may serve both under a prefix. */
export async function request(path: string, init: RequestInit): Promise<Response> {
  const response = await fetch(path, { headers: secretHeaders(), ...init, cache: "no-store" });
  if (response.ok) return response;
  throw new ApiError(
    response.status,
    messageIn(await response.text().catch(() => "")) ?? `HTTP ${response.status}`,
  );
}

export async function fetchJson<T>(path: string, signal: AbortSignal, body?: string): Promise<T> {
  return (await call(path, signal, body)).json();
}

export function modelPath(name: string, version?: number): string {
  return `models/${encodeURIComponent(name)}${version === undefined ? "" : `/versions/${version}`}`;
}

/** A stream that fails at its start has its error in an event. OpenAI's routes have it in an object. */
export function messageIn(body: string): string | undefined {
  try {
    const { error } = JSON.parse(body.replace(/^data: (.*)[\s\S]*/, "$1"));
    return [error, error.message].find((each) => typeof each === "string");
  } catch {
    return undefined;
  }
}

/** The data of the server-sent events, in the groups in which they arrive. */
export async function* eventsOf({ body }: Response): AsyncGenerator<string[]> {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let next = await reader?.read(); next && !next.done; next = await reader?.read()) {
    const events = (rest + next.value).split("\n\n");
    rest = events.pop() as string;
    yield events.map((event) => event.slice("data: ".length));
  }
}
