import { spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import { messageOf } from "../../base/status.ts";
import { UsageError } from "../usage-error.ts";
import { howToGetArchive, openArchive } from "./archive.ts";

const PLATFORM = "linux/x64";
const BINARIES = `bin/napi-v6/${PLATFORM}`;
const CUDA_PROVIDER = "libonnxruntime_providers_cuda.so";
const PROVIDERS = [
  "libonnxruntime_providers_shared.so",
  CUDA_PROVIDER,
  "libonnxruntime_providers_tensorrt.so",
];
/** Named like a provider, so that `npm pack` leaves it out too. */
const STAGING_PREFIX = "libonnxruntime_providers_staging-";
const DOWNLOAD_TIMEOUT_MS = 3_600_000;

/**
 * Puts the GPU providers beside the ONNX Runtime in `vendor`, from `archive` or else from NuGet.
 * Returns what to tell the user.
 */
export function installProviders(vendor: string, platform: string, archive: string | undefined): string {
  if (platform !== PLATFORM) {
    throw new UsageError(
      `Despina's ONNX Runtime has a CUDA provider only for ${PLATFORM}, and this is ${platform}. Run ONNX ` +
        "models on the CPU here, or as Python models with a build of ONNX Runtime for this machine's GPU.",
    );
  }
  const { version } = JSON.parse(fs.readFileSync(join(vendor, "package.json"), "utf8"));
  const folder = join(vendor, BINARIES);
  const staging = makeStaging(folder);
  try {
    const staged = join(staging, BINARIES);
    fs.mkdirSync(staged, { recursive: true });
    if (archive === undefined) download(vendor, staging, version);
    else extract(archive, staged, version);

    // Only whole files get the final names, and a running worker keeps the old ones that it has mapped.
    for (const name of PROVIDERS) flush(join(staged, name));
    for (const name of PROVIDERS) fs.renameSync(join(staged, name), join(folder, name));
  } finally {
    fs.rmSync(staging, { recursive: true, force: true });
  }
  return (
    `Installed the GPU providers of ONNX Runtime ${version} in '${folder}'.\n` +
    `They need the libraries of ${cudaOf(join(folder, CUDA_PROVIDER))} and of cuDNN 9.`
  );
}

/** Inside `folder`, because a rename cannot cross file systems. Removes what an interrupted run left. */
function makeStaging(folder: string): string {
  try {
    for (const name of fs.readdirSync(folder)) {
      if (name.startsWith(STAGING_PREFIX)) fs.rmSync(join(folder, name), { recursive: true });
    }
    return fs.mkdtempSync(join(folder, STAGING_PREFIX));
  } catch (error) {
    throw new UsageError(
      `cannot write to '${folder}': ${messageOf(error)}. Run the command as the user who installed Despina.`,
    );
  }
}

function extract(archive: string, staged: string, version: string): void {
  const read = openArchive(archive, version);
  for (const name of PROVIDERS) fs.writeFileSync(join(staged, name), read(name));
}

/** The maker's script overwrites the files in the `bin` beside its own folder, so a copy of it is run. */
function download(vendor: string, staging: string, version: string): void {
  fs.cpSync(join(vendor, "script"), join(staging, "script"), { recursive: true });
  const { status, signal, error, stderr } = spawnSync(
    process.execPath,
    [join(staging, "script/install.js")],
    {
      env: { ...process.env, ONNXRUNTIME_NODE_INSTALL: "true", TMPDIR: staging },
      stdio: ["ignore", "inherit", "pipe"],
      encoding: "utf8",
      timeout: DOWNLOAD_TIMEOUT_MS,
    },
  );
  const missing = PROVIDERS.find((name) => !fs.existsSync(join(staging, BINARIES, name)));
  if (status === 0 && !missing) return;
  const cause =
    status === 0
      ? `the download ended without ${missing}`
      : (error?.message ?? signal ?? /^\w*Error\b.*/m.exec(stderr)?.[0] ?? stderr);
  throw new UsageError(
    `could not download the CUDA provider from NuGet (${cause.trim()}). Behind a proxy, set ` +
      `GLOBAL_AGENT_HTTPS_PROXY. Or run 'npm run install-cuda -- FILE'. ${howToGetArchive(version)}`,
  );
}

function flush(file: string): void {
  const descriptor = fs.openSync(file, "r");
  try {
    fs.fsyncSync(descriptor);
  } finally {
    fs.closeSync(descriptor);
  }
}

/** The maker builds one version for several CUDAs. Only the name of the library that it links to tells which. */
function cudaOf(provider: string): string {
  const bytes = fs.readFileSync(provider);
  const at = bytes.indexOf("libcudart.so.");
  const major = /^libcudart\.so\.(\d+)/.exec(bytes.toString("latin1", at, at + 20))?.[1];
  return major ? `CUDA ${major}` : "CUDA";
}
