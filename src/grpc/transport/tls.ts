import { readFile } from "node:fs/promises";
import type { Socket } from "node:net";
import type { Server } from "node:tls";
import type { Log } from "../../base/log.ts";
import { invalid, messageOf } from "../../base/status.ts";
import type { TlsOptions } from "../options.ts";

const HANDSHAKE_TIMEOUT_MS = 20_000;

export async function createTlsServer(
  tls: TlsOptions,
  log: Log,
  accept: (socket: Socket) => void,
): Promise<Server> {
  // Without a root of its own, Node.js would let in any certificate from a public authority.
  if (tls.mutual && !tls.rootCertFile) {
    throw invalid("--grpc-use-ssl-mutual needs --grpc-root-cert, the authority that signs the clients.");
  }
  const { createServer } = await import("node:tls");
  const options = {
    cert: await readPem(tls.certFile, "--grpc-server-cert"),
    key: await readPem(tls.keyFile, "--grpc-server-key"),
    ca: tls.rootCertFile ? await readPem(tls.rootCertFile, "--grpc-root-cert") : undefined,
    requestCert: tls.mutual,
    rejectUnauthorized: true,
    ALPNProtocols: ["h2"],
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    noDelay: true,
  };
  try {
    return createServer(options, accept).on("tlsClientError", (error, socket) => {
      log.verbose(`a gRPC client failed the TLS handshake: ${error.message}`);
      socket.destroy();
    });
  } catch (error) {
    throw invalid(
      `cannot use '${tls.certFile}' and '${tls.keyFile}' for gRPC: ${messageOf(error)}. ` +
        "Give a certificate and its unencrypted key, both as PEM.",
    );
  }
}

async function readPem(path: string, flag: string): Promise<string> {
  const bytes = await readFile(path).catch((error: unknown) => {
    throw invalid(`cannot read ${flag} '${path}': ${messageOf(error)}.`);
  });
  // PEM is ASCII, so this undoes a BOM and UTF-16 of either byte order.
  const text = Buffer.from(bytes.filter((byte) => byte > 0 && byte < 0x80)).toString();
  if (!text.includes("-----BEGIN "))
    throw invalid(`${flag} '${path}' is not a PEM file. Convert it with openssl.`);
  return text;
}
