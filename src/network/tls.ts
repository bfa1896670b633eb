import { X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import type { Socket } from "node:net";
import type { SecureContextOptions, Server, TlsOptions as ServerSettings } from "node:tls";
import { type FollowParts, followFiles } from "../base/follow-files.ts";
import { invalid, messageOf } from "../base/status.ts";
import type { TlsOptions } from "./frontend.ts";

const HANDSHAKE_TIMEOUT_MS = 20_000;

/** Disposing it stops following the files, and ends the handshakes under way and every other socket. */
export interface Secured extends Disposable {
  readonly server: Server;
}

/** Makes a server that takes up a new certificate by itself. `protocol` is the word in its flags. */
export async function secure(
  protocol: string,
  tls: TlsOptions,
  parts: FollowParts,
  create: (settings: ServerSettings) => Server,
): Promise<Secured> {
  const { certFile, keyFile, rootCertFile, mutual } = tls;
  const { log } = parts;
  // Without a root of its own, Node.js would let in any certificate from a public authority.
  if (mutual && !rootCertFile) {
    throw invalid(`mutual TLS needs --${protocol}-root-cert, the authority that signs the clients.`);
  }
  const { createSecureContext } = await import("node:tls");
  const server = create({
    requestCert: mutual,
    rejectUnauthorized: true,
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    noDelay: true,
  });

  async function read(): Promise<void> {
    const [certFlag, keyFlag] = [`--${protocol}-server-cert`, `--${protocol}-server-key`];
    const cert = await readPem(certFile, certFlag);
    const key = await readPem(keyFile, keyFlag);
    const { validFrom, validTo } = certificateOf(cert, `${certFlag} '${certFile}'`);
    if (key.includes("ENCRYPTED")) {
      throw invalid(`${keyFlag} '${keyFile}' has a passphrase. Remove it with: openssl pkey -in FILE`);
    }
    const context: SecureContextOptions = { cert, key };
    if (rootCertFile) {
      context.ca = await readPem(rootCertFile, `--${protocol}-root-cert`);
      certificateOf(context.ca, `--${protocol}-root-cert '${rootCertFile}'`);
    }
    try {
      createSecureContext(context); // A server that is given a bad one is left half changed.
    } catch (error) {
      throw invalid(
        `cannot use ${certFlag} '${certFile}' with ${keyFlag} '${keyFile}': ${messageOf(error)}. ` +
          "Give a certificate and its own key, both as PEM.",
      );
    }
    server.setSecureContext(context);
    if (Date.now() < Date.parse(validFrom) || Date.now() > Date.parse(validTo)) {
      log.warn(`clients will refuse ${certFlag} '${certFile}': it is valid from ${validFrom} to ${validTo}.`);
    }
  }

  const files = [certFile, keyFile, ...(rootCertFile ? [rootCertFile] : [])];
  const following = await followFiles(files, `the certificate of the ${protocol} port`, read, parts);
  /** Beneath TLS, so also those whose handshake has not finished. */
  const sockets = new Set<Socket>();
  server.on("connection", (socket: Socket) => {
    sockets.add(socket);
    socket.on("close", () => sockets.delete(socket));
  });
  server.on("tlsClientError", (error, socket) => {
    log.verbose(`a client of the ${protocol} port failed the TLS handshake: ${error.message}`);
    socket.destroy();
  });
  return {
    server,
    [Symbol.dispose]: () => {
      following[Symbol.dispose]();
      for (const socket of sockets) socket.destroy();
    },
  };
}

function certificateOf(pem: string, source: string): X509Certificate {
  try {
    return new X509Certificate(pem);
  } catch {
    throw invalid(`${source} holds no certificate. Give a file with a whole BEGIN CERTIFICATE block.`);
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
