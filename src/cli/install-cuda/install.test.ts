import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import AdmZip from "adm-zip";
import { installProviders } from "./install.ts";

const NAMES = ["cuda", "shared", "tensorrt"].map((part) => `libonnxruntime_providers_${part}.so`);
const NUGET = "Microsoft.ML.OnnxRuntime.Gpu.Linux";
const contentOf = (name) => `new ${name} libcudart.so.13\0`;
const OLD = Object.fromEntries(NAMES.map((name) => [name, "old"]));
const NEW = Object.fromEntries(NAMES.map((name) => [name, contentOf(name)]));

function zipOf(manifest, text, folder, names) {
  const zip = new AdmZip();
  zip.addFile(manifest, Buffer.from(text));
  for (const name of names) zip.addFile(`${folder}/${name}`, Buffer.from(contentOf(name))).header.method = 0;
  return zip.toBuffer();
}

function wheel({
  id = "onnxruntime_gpu",
  version = "1.2.3",
  tag = "manylinux_2_28_x86_64",
  names = NAMES,
} = {}) {
  return zipOf(`${id}-${version}.dist-info/WHEEL`, `Tag: cp312-cp312-${tag}\r\n`, "onnxruntime/capi", names);
}

function nupkg({ id = NUGET, version = "1.2.3", platform = "linux-x64" } = {}) {
  const text = `<?xml version="1.0"?><package><metadata><version>${version}</version></metadata></package>`;
  return zipOf(`${id}.nuspec`, text, `runtimes/${platform}/native`, NAMES);
}

/** A vendor folder that has providers already. `script` stands for the maker's downloader. */
function installation(t, script = "") {
  const vendor = fs.mkdtempSync(join(tmpdir(), "install cuda "));
  t.after(() => fs.rmSync(vendor, { recursive: true }));
  const folder = join(vendor, "bin/napi-v6/linux/x64");
  fs.mkdirSync(folder, { recursive: true });
  fs.mkdirSync(join(vendor, "script"));
  fs.writeFileSync(join(vendor, "script/install.js"), script);
  fs.writeFileSync(join(vendor, "package.json"), '{"version": "1.2.3"}');
  for (const name of NAMES) fs.writeFileSync(join(folder, name), "old");
  return {
    folder,
    files: () =>
      Object.fromEntries(fs.readdirSync(folder).map((n) => [n, fs.readFileSync(join(folder, n), "utf8")])),
    install(bytes, platform = "linux/x64") {
      if (bytes) fs.writeFileSync(join(vendor, "download"), bytes);
      return installProviders(vendor, platform, bytes && join(vendor, "download"));
    },
  };
}

const writing = (files) => `for (const [name, text] of Object.entries(${JSON.stringify(files)}))
  require("fs").writeFileSync(__dirname + "/../bin/napi-v6/linux/x64/" + name, text);`;

for (const [source, bytes] of Object.entries({
  "a wheel": wheel(),
  "a nupkg": nupkg(),
  "a download": undefined,
})) {
  test(`${source} replaces the providers and an interrupted run's files, but not under a reader`, (t) => {
    const { folder, files, install } = installation(t, writing(NEW));
    fs.mkdirSync(join(folder, "libonnxruntime_providers_staging-left/bin"), { recursive: true });
    const reader = fs.openSync(join(folder, NAMES[0]));
    t.after(() => fs.closeSync(reader));
    assert.match(install(bytes), /ONNX Runtime 1\.2\.3 .*\n.*CUDA 13 /);
    assert.deepEqual(files(), NEW);
    assert.equal(fs.readFileSync(reader, "utf8"), "old");
  });
}

test("a wrong or damaged file is refused with the cause and the remedy, and changes nothing", (t) => {
  const { files, install } = installation(t);
  const damaged = wheel();
  damaged[damaged.indexOf(contentOf(NAMES[2]))] ^= 1;
  for (const [bytes, cause] of [
    [wheel({ version: "1.2.30" }), /is for ONNX Runtime 1\.2\.30, but Despina has 1\.2\.3\./],
    [nupkg({ version: "1.1.0" }), /is for ONNX Runtime 1\.1\.0, but/],
    [wheel({ tag: "manylinux_2_34_aarch64" }), /is for manylinux_2_34_aarch64, not for Linux on x64/],
    [wheel({ tag: "win_amd64" }), /is for win_amd64, not/],
    [nupkg({ platform: "linux-arm64" }), /is for linux-arm64, not/],
    [wheel({ id: "onnxruntime" }), /is neither/],
    [nupkg({ id: "Microsoft.ML.OnnxRuntime.Gpu" }), /is neither/],
    [wheel({ names: NAMES.slice(0, 2) }), /does not hold libonnxruntime_providers_tensorrt\.so/],
    [Buffer.from("<html>Sign in</html>"), /cannot be read as/],
    [Buffer.alloc(0), /cannot be read as/],
    [wheel().subarray(0, 300), /cannot be read as/],
    [damaged, /cannot be read as .*CRC32/],
  ]) {
    assert.throws(
      () => install(bytes),
      new RegExp(`${cause.source}.* --no-deps onnxruntime-gpu==1\\.2\\.3'`),
    );
    assert.deepEqual(files(), OLD);
  }
});

test("a download that fails or brings too little is an error, and changes nothing", (t) => {
  for (const [script, cause] of [
    [`${writing(NEW)} throw new Error("no space left");`, /\(Error: no space left\)/],
    [`${writing(NEW)} process.kill(process.pid, "SIGKILL");`, /\(SIGKILL\)/],
    [writing({ [NAMES[1]]: "new" }), /ended without libonnxruntime_providers_cuda\.so/],
  ]) {
    const { files, install } = installation(t, script);
    assert.throws(() => install(), new RegExp(`could not download .*${cause.source}.*install-cuda -- FILE`));
    assert.deepEqual(files(), OLD);
  }
});

test("on Arm and macOS it fails, with a file or without", (t) => {
  const { files, install } = installation(t, writing(NEW));
  for (const platform of ["linux/arm64", "darwin/arm64", "darwin/x64"]) {
    for (const bytes of [undefined, wheel()]) {
      assert.throws(
        () => install(bytes, platform),
        new RegExp(`only for linux/x64, and this is ${platform}`),
      );
    }
  }
  assert.deepEqual(files(), OLD);
});

test("npm's command looks for the file where the user is, and takes only one", {
  skip: process.arch !== "x64",
}, (t) => {
  const cwd = fs.realpathSync(installation(t).folder);
  const command = [
    "run",
    "install-cuda",
    "--prefix",
    fileURLToPath(new URL("../../..", import.meta.url)),
    "--",
  ];
  const env = { ...process.env, npm_config_update_notifier: "false" };
  for (const [files, said] of [
    [["my wheel.whl"], `error: '${cwd}/my wheel.whl' cannot be read as a wheel or a NuGet package (ENOENT`],
    [["a.whl", "b.whl"], "error: install-cuda takes one file or none."],
  ]) {
    const { status, stderr } = spawnSync("npm", [...command, ...files], { cwd, env, encoding: "utf8" });
    assert.equal(status, 1);
    assert.ok(stderr.includes(said), stderr);
  }
});
