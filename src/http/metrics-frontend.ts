import { systemClock } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import { ByteBudget } from "../flow/budget.ts";
import type { Frontend, ListenOptions } from "../network/frontend.ts";
import { sendNegotiated } from "./transport/compression.ts";
import type { Exchange } from "./transport/exchange.ts";
import { HTTP_TIMEOUTS, openPort } from "./transport/port.ts";

const METRICS_PATH = /^\/metrics\/?(?:$|\?)/;
/** Apart from the server's budget, so that a scrape gets through an overload. */
const UNREAD_PAGES_BYTES = 64 * 1024 * 1024;
const TEXT = ["Content-Type", "text/plain; version=0.0.4; charset=utf-8"];

/** Serves the page that `render` makes to Prometheus. */
export function startMetrics(
  render: () => Promise<string>,
  options: ListenOptions,
  log: Log,
): Promise<Frontend> {
  function handle(exchange: Exchange): void {
    const { method, url = "" } = exchange.request;
    if (method !== "GET") exchange.refuse(405, "Method Not Allowed", ["Allow", "GET"]);
    // Triton answers 200 on every path, and a balancer's probe may count on that.
    else if (!METRICS_PATH.test(url)) exchange.send(200, [...TEXT], Buffer.from("# See /metrics\n"));
    else {
      render()
        .then((page) => sendNegotiated(exchange, [...TEXT], Buffer.from(page)))
        .catch((thrown) => exchange.fail(thrown));
    }
  }
  const budget = new ByteBudget(UNREAD_PAGES_BYTES, systemClock);
  return openPort("metrics", options, { budget, clock: systemClock, log, handle, timeouts: HTTP_TIMEOUTS });
}
