import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { unavailable } from "../../../base/status.ts";

const require = createRequire(import.meta.url);
const SCOPE = "@node-llama-cpp";
/** The structs in api.ts are those of this one release. */
const VERSION: string = require("despina/package.json").optionalDependencies[`${SCOPE}/linux-x64`];

/** In order of preference. The last is installed with Despina. */
const BUILDS: Readonly<Record<string, readonly string[]>> = {
  "linux x64": ["linux-x64-cuda", "linux-x64-vulkan", "linux-x64"],
  "linux arm64": ["linux-arm64"],
  "darwin arm64": ["mac-arm64-metal"],
  "darwin x64": ["mac-x64"],
};

export const INSTALL_CUDA: string = `npm install ${SCOPE}/linux-x64-cuda@${VERSION} ${SCOPE}/linux-x64-cuda-ext@${VERSION}`;

/** One of llama.cpp's prebuilt sets of libraries. */
export interface Build {
  readonly name: string;
  readonly folder: string;
  readonly llama: string;
  /** Its CUDA backend for an older driver, if that is installed. */
  readonly olderCuda: string | undefined;
}

export function findBuild(): Build {
  const platform = `${process.platform} ${process.arch}`;
  for (const name of BUILDS[platform] ?? []) {
    const root = packageFolder(name);
    if (!root) continue;
    const folder = join(root, "bins", name);
    const llama = readdirSync(folder).find((file) => /^libllama\..*(so|dylib)$/.test(file)) as string;
    const extension = name.endsWith("-cuda") ? packageFolder(`${name}-ext`) : undefined;
    const olderCuda = extension && join(extension, "bins", name, "fallback/libggml-cuda.so");
    return { name, folder, llama: join(folder, llama), olderCuda };
  }
  const own = BUILDS[platform]?.at(-1);
  throw unavailable(
    own
      ? `llama.cpp is not installed. Run 'npm install ${SCOPE}/${own}@${VERSION}' where Despina is installed.`
      : `Despina has no llama.cpp for ${platform}`,
  );
}

/** By path, because these packages do not export their files. */
function packageFolder(name: string): string | undefined {
  const id = `${SCOPE}/${name}`;
  const folder = require.resolve
    .paths(id)
    ?.map((modules) => join(modules, id))
    .find((path) => existsSync(join(path, "package.json")));
  if (!folder) return undefined;
  const { version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  if (version === VERSION) return folder;
  throw unavailable(
    `'${folder}' has version ${version}, but Despina needs ${VERSION}. Install ${id}@${VERSION}.`,
  );
}
