import { KEY_FLAGS } from "../../access/keys.ts";
import { KEY_VARIABLES } from "../../base/key-variables.ts";
import type { TlsOptions } from "../../network/frontend.ts";
import type { ServerOptions } from "../../server/options.ts";
import { works } from "../flag.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import { expected, nonEmpty, type ValueType } from "../values.ts";

/** Never empty: a script whose variable is not set must not start a server that is open. */
const file = nonEmpty("FILE");
const OURS = { ours: true } as const;
const LIST = { ours: true, repeatable: true } as const;

/** Comma-separated. `spell` writes an item as a browser does, or gives nothing if it is no such item. */
function listOf(
  placeholder: string,
  what: string,
  spell: (item: string) => string | undefined,
): ValueType<string[]> {
  return {
    placeholder,
    parse: (text) =>
      text.split(",").map((item) => {
        const spelled = /[*@]/.test(item) ? undefined : spell(item.trim());
        if (!spelled) throw expected(`${what}, with no path or wildcard`, item);
        return spelled;
      }),
  };
}

function bareUrl(text: string): URL | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  return url?.host && url.pathname.length <= 1 && !url.search && !url.hash ? url : undefined;
}

const origins = listOf("ORIGIN", "an origin such as https://app.example.com", (item) => {
  const url = bareUrl(item);
  return url && `${url.protocol}//${url.host}`;
});

const hosts = listOf(
  "HOST",
  "a host such as models.example.com:8443",
  (item) => bareUrl(`http://${item}`)?.host,
);

export const ACCESS_FLAGS = {
  inferenceKeys: works(
    KEY_FLAGS.inference,
    file,
    undefined,
    `Require one of these keys, one on a line, for inference. ${KEY_VARIABLES.inference} gives keys too.`,
    OURS,
  ),
  adminKeys: works(
    KEY_FLAGS.admin,
    file,
    undefined,
    `Require one of these keys for administration. ${KEY_VARIABLES.admin} gives keys too.`,
    OURS,
  ),
  origins: works("allowed-origin", origins, undefined, "Let this site's pages run inference (CORS).", LIST),
  hosts: works("allowed-host", hosts, undefined, "A name under which a proxy offers this server.", LIST),
  cert: works(
    "http-server-cert",
    file,
    undefined,
    "Serve HTTP over TLS, with this certificate, in PEM.",
    OURS,
  ),
  key: works("http-server-key", file, undefined, "The certificate's private key, in PEM.", OURS),
  rootCert: works(
    "http-root-cert",
    file,
    undefined,
    "Require of each HTTP client a certificate that this authority, in PEM, has signed.",
    OURS,
  ),
};

export function accessOptions(given: Given): Pick<ServerOptions, "keyFiles" | "allowedHosts"> {
  return {
    keyFiles: { inference: given.get(ACCESS_FLAGS.inferenceKeys), admin: given.get(ACCESS_FLAGS.adminKeys) },
    allowedHosts: given.all(ACCESS_FLAGS.hosts).flat(),
  };
}

export function httpTlsOptions(given: Given): TlsOptions | undefined {
  const certFile = given.get(ACCESS_FLAGS.cert);
  const keyFile = given.get(ACCESS_FLAGS.key);
  const rootCertFile = given.get(ACCESS_FLAGS.rootCert);
  if (certFile && keyFile) return { certFile, keyFile, rootCertFile, mutual: rootCertFile !== undefined };
  if (!certFile && !keyFile && !rootCertFile) return undefined;
  throw new UsageError("HTTP over TLS needs both --http-server-cert=FILE and --http-server-key=FILE.");
}
