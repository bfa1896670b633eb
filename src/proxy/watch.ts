import { digest } from "../access/keys.ts";
import type { Clock } from "../base/clock.ts";
import type { Parameters, ParameterValue } from "../contract/inference.ts";
import type { Capture } from "../recording/capture.ts";
import type { Recorder } from "../recording/recorder.ts";
import type { ClientRequest } from "../service/api.ts";
import { recordedRequest } from "../service/recorded-call.ts";
import type { Backlog } from "./backlog.ts";

/** What watches the traffic of both protocols. */
export interface WatchParts {
  readonly recorder: Recorder;
  readonly backlog: Backlog;
  readonly clock: Clock;
}

export interface Seen {
  readonly protocol: "HTTP" | "GRPC";
  readonly arrivedUs: number;
  readonly authorization: string | undefined;
}

/** For a request that the recorder wants. Throws for a reserved parameter that is wrong. */
export function beginCapture(recorder: Recorder, sent: ClientRequest, seen: Seen): Capture | undefined {
  const { model, version, streaming } = sent;
  const { protocol, arrivedUs, authorization } = seen;
  const request = recordedRequest(sent);
  const isShared = [...sent.inputs, ...sent.outputs].some((each) =>
    each.parameters?.has("shared_memory_region"),
  );
  // The proxy cannot know the names of keys, so each key counts as a client of its own.
  const client =
    authorization && request.sequenceId !== undefined ? digest(authorization).toString("hex") : "";
  const capture = recorder.begin(
    {
      model,
      askedVersion: version,
      answeredVersion: "",
      protocol,
      streaming,
      arrivedUs,
      request: isShared ? { ...request, inputs: [] } : request,
    },
    `${version} ${client}`,
  );
  if (isShared) capture?.drop("shared_memory");
  return capture?.open ? capture : undefined;
}

/** Triton adds these to its responses. They are no part of a model's answer. */
const OF_THE_PROTOCOL = ["sequence_id", "sequence_start", "sequence_end", "triton_final_response"];

export function modelsParameters(parameters: Iterable<readonly [string, ParameterValue]>): Parameters {
  return new Map([...parameters].filter(([name]) => !OF_THE_PROTOCOL.includes(name)));
}
