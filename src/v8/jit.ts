import { setFlagsFromString } from "node:v8";

/** Node.js 20 counts the bytecode that a function has run. Later versions count its calls. */
const EARLY_FLAGS: readonly string[] = process.versions.node.startsWith("20.")
  ? ["--interrupt-budget=8000"]
  : [
      "--invocation-count-for-maglev=100",
      "--invocation-count-for-turbofan=600",
      "--minimum-invocations-after-ic-update=100",
    ];

/**
 * For a process that does nothing but serve. Most of a request's functions run once, so by default V8 takes
 * many thousands of requests to optimise them: a minute or more, for a model that answers 100 a second.
 */
export function optimizeEarly(): void {
  for (const flag of EARLY_FLAGS) setFlagsFromString(flag);
}
