import type { Dispatcher } from "undici";
import { invalid } from "../base/status.ts";

/** Sends requests through the proxy that the environment names, which Node.js's own `fetch` does not. */
export class Connection implements AsyncDisposable {
  readonly #env: NodeJS.ProcessEnv;
  #agent: Dispatcher | undefined;

  constructor(env: NodeJS.ProcessEnv) {
    this.#env = env;
  }

  async get(url: string, headers: Record<string, string>, signal: AbortSignal): Promise<Response> {
    const { EnvHttpProxyAgent, fetch } = await import("undici");
    const env = this.#env;
    this.#agent ??= new EnvHttpProxyAgent({
      httpProxy: proxyOf("HTTP_PROXY", env),
      httpsProxy: proxyOf("HTTPS_PROXY", env),
      noProxy: env.no_proxy || env.NO_PROXY || "",
      proxyTunnel: false, // For http:// only. Most proxies allow a tunnel to port 443 alone.
    });
    return (await fetch(url, { headers, signal, dispatcher: this.#agent })) as unknown as Response;
  }

  /** The variables that a failure to connect may be due to. */
  get settings(): string {
    const proxies = ["HTTPS_PROXY", "HTTP_PROXY"].filter((name) => settingOf(name, this.#env));
    return proxies.length > 0 ? `HF_ENDPOINT, ${proxies.join(", ")} and NO_PROXY` : "HF_ENDPOINT";
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#agent?.destroy();
  }
}

/** As for curl, the name in lower case comes first. */
function settingOf(name: string, env: NodeJS.ProcessEnv): string {
  return (env[name.toLowerCase()] || env[name] || "").trim();
}

function proxyOf(name: string, env: NodeJS.ProcessEnv): string {
  const text = settingOf(name, env);
  const address = text === "" || text.includes("://") ? text : `http://${text}`;
  if (address === "" || (/^https?:/i.test(address) && URL.canParse(address))) return address;
  // The value may hold a password.
  throw invalid(`${name} must be the address of an HTTP proxy, such as http://proxy:3128.`);
}
