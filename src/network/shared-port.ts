import { lookup } from "node:dns/promises";
import { closeSync } from "node:fs";
import { endianness } from "node:os";
import { getSystemErrorName } from "node:util";

// Linux's numbers, on x64 and arm64 alike.
const STREAM_CLOEXEC = 1 | 0o2000000;
const SOL_SOCKET = 1;
const SO_REUSEADDR = 2;
const SO_REUSEPORT = 15;
const IPV4 = { domain: 2, bytes: 16, addressAt: 4 };
const IPV6 = { domain: 10, bytes: 28, addressAt: 8 };

/** Binds a socket with SO_REUSEPORT, which older Node.js cannot. The caller owns the descriptor. */
export async function bindSharedPort(host: string, port: number): Promise<number> {
  if (process.platform !== "linux") throw new Error("only Linux spreads connections over a shared port");
  const [{ default: koffi }, { address, family }] = await Promise.all([import("koffi"), lookup(host)]);
  const libc = koffi.load(null);
  const socket = libc.func("int socket(int, int, int)");
  const setsockopt = libc.func("int setsockopt(int, int, int, const void *, unsigned int)");
  const bind = libc.func("int bind(int, const void *, unsigned int)");
  const inetPton = libc.func("int inet_pton(int, const char *, void *)");
  const failure = (call: string): Error => new Error(`${call} ${getSystemErrorName(-koffi.errno())}`);

  const { domain, bytes, addressAt } = family === 6 ? IPV6 : IPV4;
  const place = Buffer.alloc(bytes);
  place[`writeUInt16${endianness()}`](domain, 0);
  place.writeUInt16BE(port, 2);
  if (inetPton(domain, address, place.subarray(addressAt)) !== 1) {
    throw new Error("an address with a zone can be shared only from Node.js 22.12 on");
  }
  const fd: number = socket(domain, STREAM_CLOEXEC, 0);
  if (fd < 0) throw failure("socket");
  try {
    for (const option of [SO_REUSEADDR, SO_REUSEPORT]) {
      if (setsockopt(fd, SOL_SOCKET, option, Int32Array.of(1), 4) < 0) throw failure("setsockopt");
    }
    if (bind(fd, place, bytes) < 0) throw failure("bind");
    return fd;
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}
