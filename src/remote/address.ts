import { invalid, quote, type StatusError } from "../base/status.ts";

export type Protocol = "HTTP" | "gRPC";

/** Where a server is, as a user typed it. */
export interface Address {
  /** host:port */
  readonly authority: string;
  /** What a gateway wants before `/v2`, or nothing. */
  readonly pathPrefix: string;
  /** Undefined if there was no scheme. */
  readonly tls: boolean | undefined;
  /** The one to try first. */
  readonly protocol: Protocol;
}

export function parseAddress(typed: string): Address {
  const text = typed.trim();
  // Not quoted, since it holds a secret.
  if (text.includes("@"))
    throw invalid("the server's URL cannot hold a user or a password. Give a key instead.");
  const [, scheme, rest = ""] = /^(?:([a-z]+):\/\/)?(.*)$/is.exec(text) ?? [];
  const [, name, secure] = /^(http|grpc)(s?)$/i.exec(scheme ?? "http") ?? [];
  const spelt = `http${secure}://${rest.replace(/^:/, "localhost:")}`;
  if (name === undefined || /^\d*$/.test(rest) || !URL.canParse(spelt)) throw notAnAddress(text);
  const url = new URL(spelt);
  if (url.search || (!scheme && !/^[^/]*:\d+(\/|$)/.test(rest))) throw notAnAddress(text);
  return {
    authority: `${url.hostname}:${url.port || (secure ? 443 : 80)}`,
    pathPrefix: url.pathname.replace(/\/v2(\/(models|health)\b.*)?\/*$|\/+$/, ""),
    tls: scheme ? secure !== "" : undefined,
    protocol: name.toLowerCase() === "grpc" ? "gRPC" : "HTTP",
  };
}

function notAnAddress(text: string): StatusError {
  return invalid(
    `${quote(text.replace(/\?.*/s, "?"))} is not a server's address. Give host:port, such as localhost:8001, ` +
      "or a URL with http://, https://, grpc:// or grpcs://.",
  );
}
