import { cloneConfig } from "../../config/written-zero.ts";
import type { Engine } from "./engine.ts";
import { INT8_NOTES, quantized } from "./quantize.ts";
import { setParameter } from "./threads.ts";

export const ONNXRUNTIME_INT8: Engine = {
  name: "onnxruntime-int8",
  async make(input, abort) {
    const { method, file, files } = await quantized(input, abort);
    return {
      files,
      notes: [INT8_NOTES[method]],
      configure(given) {
        const config = cloneConfig(given);
        config.defaultModelFilename = file;
        // Without VNNI, an x86 CPU's sums of signed weights saturate. There, and only there, this makes them unsigned.
        setParameter(config, "session.x64quantprecision", "1");
        return config;
      },
    };
  },
};
