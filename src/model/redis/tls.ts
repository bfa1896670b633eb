import { readdir, readFile } from "node:fs/promises";
import { isIP } from "node:net";
import { join } from "node:path";
import { type ConnectionOptions, createSecureContext } from "node:tls";
import { isFile } from "../../backends/model-file.ts";
import { invalid, messageOf } from "../../base/status.ts";
import type { RedisTls } from "./options.ts";

/** Throws if a file cannot be used: unlike a Redis that is down, that would never mend itself. */
export async function tlsOptions(host: string, tls: RedisTls): Promise<ConnectionOptions> {
  const { certFile, keyFile, caFile, caDirectory, serverName = isIP(host) ? undefined : host } = tls;
  try {
    const roots = [...(caFile ? [caFile] : []), ...(caDirectory ? await filesIn(caDirectory) : [])];
    const secureContext = createSecureContext({
      cert: certFile && (await readFile(certFile)),
      key: keyFile && (await readFile(keyFile)),
      ca: caFile || caDirectory ? await Promise.all(roots.map((file) => readFile(file))) : undefined,
    });
    return { secureContext, ...(serverName && { servername: serverName }) };
  } catch (error) {
    throw invalid(
      `the Redis cache cannot use its TLS files: ${messageOf(error)}. ` +
        "Give PEM files in --cache-config=redis,cert, key, cacert and cacert_dir.",
    );
  }
}

async function filesIn(directory: string): Promise<string[]> {
  const files: string[] = [];
  for (const name of await readdir(directory))
    if (await isFile(join(directory, name))) files.push(join(directory, name));
  return files;
}
