import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { roundTrip, TestRpc, until } from "../testing/client.ts";
import { MIB, method, request, serve } from "../testing/serve.ts";

const folder = mkdtempSync(join(tmpdir(), "despina-tls-"));
after(() => rmSync(folder, { recursive: true }));

/** Self-signed, so it is its own authority. */
function identity(name: string) {
  const [certFile, keyFile] = [join(folder, `${name}.crt`), join(folder, `${name}.key`)];
  const what = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=${name}`;
  const where = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certFile, "-keyout", keyFile];
  execFileSync("openssl", [...what.split(" "), ...where], { stdio: "ignore" });
  return { certFile, keyFile, cert: readFileSync(certFile), key: readFileSync(keyFile) };
}

const [server, friend, stranger] = ["server", "friend", "stranger"].map(identity);
const tls = { certFile: server.certFile, keyFile: server.keyFile, rootCertFile: undefined, mutual: false };
const TRUSTING = { ca: server.cert };

test("large messages cross TLS, with files as Windows saves them", async (t) => {
  const certFile = join(folder, "windows.crt");
  writeFileSync(certFile, `\ufeff${server.cert}`.replaceAll("\n", "\r\n"));
  const { open, infer } = await serve(t, { tls: { ...tls, certFile } });
  open(TRUSTING);
  const data = Buffer.alloc(3 * MIB, "tide");
  assert.ok(data.equals((await infer(request("echo", "", data)).answer()).rawOutputContents[0]));
});

test("mutual TLS lets in only the clients that the root signed", async (t) => {
  const { open } = await serve(t, { tls: { ...tls, rootCertFile: friend.certFile, mutual: true } });
  const codeFor = ({ cert, key }) =>
    new TestRpc(open({ ...TRUSTING, cert, key }), method.serverLive).send({}).end().code();
  assert.deepEqual(await Promise.all([{}, stranger, friend].map(codeFor)), ["RESET", "RESET", "OK"]);
});

test("a client that leaves TLS in the middle of an answer gives its lease back", async (t) => {
  const { open, infer, accepted, service } = await serve(t, { tls });
  const session = open(TRUSTING);
  infer(request("slow")).stream.pause();
  (await accepted())[0].answer(Buffer.alloc(8 * MIB));
  await roundTrip(session);
  assert.equal(service.leases.count, 1);
  session.destroy();
  await until(() => service.leases.count === 0);
});

test("draining answers a call over TLS, and does not wait for a handshake", async (t) => {
  const { frontend, open, infer, accepted } = await serve(t, { tls });
  const mute = connect(Number(frontend.address.split(":")[1]), "127.0.0.1");
  const dropped = once(mute, "close");
  open(TRUSTING);
  const call = infer(request("slow"));
  const [running] = await accepted();
  const draining = frontend.drain();
  running.answer();
  assert.equal(await call.code(), "OK");
  await Promise.all([draining, dropped]);
});

test("files that cannot be used stop the start, and the error names them", async (t) => {
  const notPem = join(folder, "binary.der");
  writeFileSync(notPem, Buffer.from([0x30, 0x82]));
  for (const [change, words] of [
    [{ certFile: join(folder, "absent") }, /cannot read --grpc-server-cert/],
    [{ keyFile: notPem }, /--grpc-server-key .* is not a PEM file/],
    [{ keyFile: stranger.keyFile }, /cannot use .*server.crt.*stranger.key/],
    [{ mutual: true }, /needs --grpc-root-cert/],
  ]) {
    await assert.rejects(serve(t, { tls: { ...tls, ...change } }), words);
  }
});
