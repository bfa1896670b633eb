// `npm run install-cuda [-- FILE]`
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf } from "../../base/status.ts";
import { UsageError } from "../usage-error.ts";
import { installProviders } from "./install.ts";

const VENDOR = fileURLToPath(new URL("../../../vendor/onnxruntime-node", import.meta.url));

try {
  const [file, ...rest] = process.argv.slice(2);
  if (rest.length > 0 || file?.startsWith("-")) {
    throw new UsageError(
      "install-cuda takes one file or none. Run 'npm run install-cuda' to download the CUDA provider, or " +
        "'npm run install-cuda -- FILE' to take it from ONNX Runtime's wheel or NuGet package.",
    );
  }
  // npm runs a script in the package's folder, and names the user's in INIT_CWD.
  const archive = file === undefined ? undefined : resolve(process.env.INIT_CWD ?? "", file);
  console.log(installProviders(VENDOR, `${process.platform}/${process.arch}`, archive));
} catch (error) {
  console.error(`error: ${messageOf(error)}`);
  process.exitCode = 1;
}
