import { readFile } from "node:fs/promises";
import { sendNegotiated } from "../transport/compression.ts";
import type { Exchange } from "../transport/exchange.ts";

const BUILT = new URL("../../console/", import.meta.url);

const TYPES = new Map([
  ["index.html", "text/html; charset=utf-8"],
  ["app.js", "text/javascript; charset=utf-8"],
  ["app.css", "text/css; charset=utf-8"],
  ["icon.svg", "image/svg+xml"],
]);

/** Nothing from elsewhere, nothing inline, no text made into markup, and no frame around the Unload button. */
const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  // To play a recording that the user has chosen.
  "media-src blob:",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join("; ");

const HEADERS = Object.entries({
  "Content-Security-Policy": POLICY,
  "X-Content-Type-Options": "nosniff",
  "Referrer-Policy": "same-origin",
  "Cache-Control": "no-cache",
}).flat();

export async function sendFile(exchange: Exchange, name: string): Promise<void> {
  const type = TYPES.get(name);
  if (!type) return exchange.refuse(404, "the console has no such file");
  const content = await readFile(new URL(name, BUILT));
  if (exchange.open) sendNegotiated(exchange, ["Content-Type", type, ...HEADERS], content);
}
