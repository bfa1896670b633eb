import assert from "node:assert/strict";
import { test } from "node:test";
import { sizesFor } from "./sizes.ts";

const GIB = 2 ** 30;
/** As Llama 3.1 8B. */
const MODEL = { trainedLength: 131_072, kvBytesPerToken: 128 * 1024, isRecurrent: false, onGpu: false };

test("the KV cache fits the free memory, and the context fits the cache", () => {
  for (const [limits, resources, expected] of [
    [{}, { freeBytes: 64 * GIB }, [32_768, 32_768, 16]],
    [{}, { freeBytes: 4 * GIB }, [8192, 8192, 16]],
    [{}, { freeBytes: -GIB }, [2048, 2048, 16]],
    [{}, { freeBytes: 70 * GIB, onGpu: true }, [131_072, 131_072, 64]],
    [{}, { freeBytes: 64 * GIB, trainedLength: 4096 }, [4096, 16_384, 16]],
    [{ contextLength: 100_000 }, { freeBytes: GIB }, [100_000, 100_000, 16]],
    [{ kvCacheTokens: 512, slots: 2 }, { freeBytes: 64 * GIB }, [512, 512, 2]],
  ]) {
    assert.deepEqual(Object.values(sizesFor(limits, { ...MODEL, ...resources })), expected);
  }
});
