import { cloneConfig } from "../../config/written-zero.ts";
import { cpuHas, VNNI } from "./cpu.ts";
import type { Engine } from "./engine.ts";
import { INT8_NOTES, quantized } from "./quantize.ts";
import { setParameter } from "./threads.ts";

/**
 * Without VNNI, an x86 CPU's sums of signed weights saturate, and this makes them unsigned. ONNX Runtime does so
 * with AVX-512 VNNI too, where it forgoes those instructions and so most of the gain.
 */
const UNSIGNED_WEIGHTS = "session.x64quantprecision";

const NEEDS_VNNI =
  `On an x86 CPU without VNNI, set the parameter '${UNSIGNED_WEIGHTS}' to 1, or tune again there. ` +
  "Otherwise its sums can saturate, and its answers suffer.";

export const ONNXRUNTIME_INT8: Engine = {
  name: "onnxruntime-int8",
  async make(input, abort) {
    const { method, file, files } = await quantized(input, abort);
    const hasVnni = await cpuHas(VNNI);
    return {
      files,
      notes: [INT8_NOTES[method], ...(hasVnni ? [NEEDS_VNNI] : [])],
      configure(given) {
        const config = cloneConfig(given);
        config.defaultModelFilename = file;
        if (!hasVnni) setParameter(config, UNSIGNED_WEIGHTS, "1");
        return config;
      },
    };
  },
};
