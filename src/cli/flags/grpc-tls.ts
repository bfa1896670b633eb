import type { TlsOptions } from "../../network/frontend.ts";
import { works } from "../flag.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import { bool, optionalText } from "../values.ts";

const file = optionalText("FILE");

export const TLS_FLAGS = {
  use: works("grpc-use-ssl", bool, false, "Serve gRPC over TLS."),
  mutual: works(
    "grpc-use-ssl-mutual",
    bool,
    false,
    "Serve gRPC over TLS, and require a certificate of each client.",
  ),
  cert: works("grpc-server-cert", file, undefined, "The server's certificate, in PEM."),
  key: works("grpc-server-key", file, undefined, "The server's private key, in PEM."),
  rootCert: works(
    "grpc-root-cert",
    file,
    undefined,
    "The authority that signs clients' certificates, in PEM.",
  ),
};

export function tlsOptions(given: Given): TlsOptions | undefined {
  if (!wantsTls(given)) {
    const files = [TLS_FLAGS.cert, TLS_FLAGS.key, TLS_FLAGS.rootCert];
    given.noteUnused(files, "without --grpc-use-ssl=true: gRPC is not encrypted");
    return undefined;
  }
  const certFile = given.get(TLS_FLAGS.cert);
  const keyFile = given.get(TLS_FLAGS.key);
  const rootCertFile = given.get(TLS_FLAGS.rootCert);
  const mutual = given.get(TLS_FLAGS.mutual);
  if (certFile === undefined || keyFile === undefined) {
    throw new UsageError("gRPC over TLS needs both --grpc-server-cert=FILE and --grpc-server-key=FILE.");
  }
  if (mutual && rootCertFile === undefined) {
    throw new UsageError(
      "--grpc-use-ssl-mutual needs --grpc-root-cert=FILE, to check clients' certificates against.",
    );
  }
  if (!mutual)
    given.noteUnused([TLS_FLAGS.rootCert], "without --grpc-use-ssl-mutual=true: any client may connect");
  return { certFile, keyFile, rootCertFile, mutual };
}

function wantsTls(given: Given): boolean {
  if (given.get(TLS_FLAGS.use) || given.get(TLS_FLAGS.mutual)) return true;
  // In Triton even --grpc-use-ssl-mutual=false turns TLS on. A script that relies on that stays encrypted.
  const last = given.uses(TLS_FLAGS.use, TLS_FLAGS.mutual).at(-1);
  return last?.flag === TLS_FLAGS.mutual && given.get(TLS_FLAGS.cert) !== undefined;
}
