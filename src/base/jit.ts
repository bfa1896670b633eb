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
 * some 20,000 requests to optimise them, and a model that answers 100 a second would wait minutes for that.
 */
export function optimizeEarly(): void {
  for (const flag of EARLY_FLAGS) setFlagsFromString(flag);
}
