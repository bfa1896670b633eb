/** The program of an ONNX worker. */
import { serveModel } from "../../../worker/child/serve.ts";
import type { SessionPlan, WorkerPlan } from "../plan.ts";
import { Api, configureCalls } from "./api.ts";
import { OnnxRuntime } from "./runtime.ts";
import { Session } from "./session.ts";

configureCalls();
serveModel(
  ({ instance, session, batch }: WorkerPlan, log) => {
    const api = new Api(session.library);
    log.verbose(`${instance} runs ONNX Runtime ${api.version} on ${session.intraOpThreads} threads`);
    return new OnnxRuntime(new Session(api, session), batch, (message) =>
      log.warn(`${instance}: ${message}`),
    );
  },
  (message) => {
    if (message.op !== "describe") return undefined;
    const plan = message.session as SessionPlan;
    using session = new Session(new Api(plan.library), plan);
    return session.describeOutputs();
  },
);
