import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { test } from "node:test";
import { filled } from "../config/testing/configs.ts";
import { PYTHON_FOLDER } from "./python/code.ts";

test("a model.pt2 beside a class is that class's data, unless the platform is torch_aoti", () => {
  const served = (platform: string) =>
    filled(`platform: "${platform}"`, ["model.py", "model.pt2"]).defaultModelFilename;
  assert.deepEqual([served("pytorch_libtorch"), served("torch_aoti")], ["model.py", "model.pt2"]);
});

test("any Python that can import PyTorch runs the backend, even one without pip or packaging", (t) => {
  const packages = mkdtempSync(join(tmpdir(), "despina-packages-"));
  t.after(() => rmSync(packages, { recursive: true }));
  const code = "from unmet_requirements import *; print(*unmet(Path(sys.argv[1]), 9))";
  const lacking = () =>
    execFileSync(
      "python3",
      ["-S", "-B", "-c", code, join(PYTHON_FOLDER, "backends/pytorch/requirements.txt")],
      {
        env: { ...process.env, PYTHONPATH: [PYTHON_FOLDER, packages].join(delimiter) },
        encoding: "utf8",
      },
    ).trim();

  writeFileSync(join(packages, "numpy.py"), "");
  assert.equal(lacking(), "torch");
  writeFileSync(join(packages, "torch.py"), "");
  assert.equal(lacking(), "");
});
