import { readFileSync } from "node:fs";
import AdmZip from "adm-zip";
import { messageOf } from "../../base/status.ts";
import { UsageError } from "../usage-error.ts";

const NUGET_PACKAGE = "Microsoft.ML.OnnxRuntime.Gpu.Linux";

/** What an archive says of itself. Its file name is not trusted, as downloads get renamed. */
interface Manifest {
  readonly version: string | undefined;
  readonly platforms: readonly string[];
  /** Where its libraries for Linux on x64 are. */
  readonly folder: string;
}

export function howToGetArchive(version: string): string {
  return (
    `Give the wheel that 'pip download --no-deps onnxruntime-gpu==${version}' saves on Linux on x64, ` +
    `or the NuGet package ${NUGET_PACKAGE} ${version}.`
  );
}

/** Opens the maker's wheel or NuGet package, if it is for this `version`. The result reads a library from it. */
export function openArchive(path: string, version: string): (library: string) => Buffer {
  const refusal = (cause: string): UsageError =>
    new UsageError(`'${path}' ${cause}. ${howToGetArchive(version)}`);
  function reading<T>(read: () => T): T {
    try {
      return read();
    } catch (error) {
      throw refusal(`cannot be read as a wheel or a NuGet package (${messageOf(error)})`);
    }
  }

  const zip = reading(() => new AdmZip(readFileSync(path)));
  const manifest = reading(() => wheelManifest(zip) ?? nugetManifest(zip));
  if (!manifest?.version) throw refusal(`is neither a wheel of onnxruntime-gpu nor ${NUGET_PACKAGE}`);
  if (manifest.version !== version) {
    throw refusal(`is for ONNX Runtime ${manifest.version}, but Despina has ${version}`);
  }
  if (!manifest.platforms.some((platform) => /^linux-x64$|linux\w*_x86_64$/.test(platform))) {
    throw refusal(`is for ${manifest.platforms.join(", ") || "no platform"}, not for Linux on x64`);
  }
  return (library) => {
    const entry = zip.getEntry(`${manifest.folder}/${library}`);
    if (!entry) throw refusal(`does not hold ${library}`);
    return reading(() => entry.getData());
  };
}

function wheelManifest(zip: AdmZip): Manifest | undefined {
  const [found] = entriesLike(zip, /^onnxruntime_gpu-([^/]+)\.dist-info\/WHEEL$/);
  if (!found) return undefined;
  const platforms = zip.readAsText(found[0]).match(/(?<=^Tag: .*-)\w+(?=\r?$)/gm) ?? [];
  return { version: found[1], platforms, folder: "onnxruntime/capi" };
}

function nugetManifest(zip: AdmZip): Manifest | undefined {
  const entry = zip.getEntry(`${NUGET_PACKAGE}.nuspec`);
  if (!entry) return undefined;
  return {
    version: /<version>(.*?)<\/version>/.exec(zip.readAsText(entry))?.[1],
    platforms: [...new Set(entriesLike(zip, /(?<=^runtimes\/)[^/]+/).map(([platform]) => platform))],
    folder: "runtimes/linux-x64/native",
  };
}

function entriesLike(zip: AdmZip, pattern: RegExp): RegExpExecArray[] {
  return zip
    .getEntries()
    .map(({ entryName }) => pattern.exec(entryName))
    .filter((match) => match !== null);
}
