import type { Dispatcher } from "undici";
import { invalid } from "../base/status.ts";

/** Sends requests through the proxy that the environment names, which Node.js's own `fetch` does not. */
export class Connection implements AsyncDisposable {
  readonly #env: NodeJS.ProcessEnv;
  /** By the variable that names its proxy. */
  readonly #agents = new Map<string, Dispatcher>();

  constructor(env: NodeJS.ProcessEnv) {
    this.#env = env;
  }

  async get(url: string, headers: Record<string, string>, signal: AbortSignal): Promise<Response> {
    const { EnvHttpProxyAgent, fetch } = await import("undici");
    const env = this.#env;
    // An agent for each scheme, and chosen for each redirect: one for both would send https:// through HTTP_PROXY.
    const dispatch: Dispatcher["dispatch"] = (request, handler) => {
      const name = String(request.origin).startsWith("https:") ? "HTTPS_PROXY" : "HTTP_PROXY";
      const agent =
        this.#agents.get(name) ??
        new EnvHttpProxyAgent({
          httpProxy: proxyOf(name, env),
          httpsProxy: "",
          noProxy: env.no_proxy || env.NO_PROXY || "",
          proxyTunnel: false, // For http:// only. Most proxies allow a tunnel to port 443 alone.
        });
      this.#agents.set(name, agent);
      return agent.dispatch(request, handler);
    };
    const dispatcher = { dispatch } as Dispatcher;
    return (await fetch(url, { headers, signal, dispatcher })) as unknown as Response;
  }

  /** The variables that a failure to connect may be due to. */
  get settings(): string {
    const proxies = ["HTTPS_PROXY", "HTTP_PROXY"].filter((name) => settingOf(name, this.#env));
    return proxies.length > 0 ? `HF_ENDPOINT, ${proxies.join(", ")} and NO_PROXY` : "HF_ENDPOINT";
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([...this.#agents.values()].map((agent) => agent.destroy()));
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
