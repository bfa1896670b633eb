import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { payloadOf } from "../tensor/payload.ts";
import { ClientMemory, MAX_REGIONS } from "./client-memory.ts";

const TIDE = { name: "tide", key: "/object", offset: 2, byte_size: 6 };

/** The region `tide` is "234567" of a file that holds the ten digits. */
function start(t) {
  const root = mkdtempSync(join(tmpdir(), "despina-"));
  const shm = join(root, "shm");
  const file = join(shm, "object");
  mkdirSync(shm);
  writeFileSync(file, "0123456789");
  const memory = new ClientMemory(true, shm);
  t.after(() => {
    memory[Symbol.dispose]();
    rmSync(root, { recursive: true });
  });
  memory.registerSystem(TIDE);
  return { memory, root, shm, file };
}

function place(region, byteSize, offset) {
  const given = {
    shared_memory_region: region,
    shared_memory_byte_size: byteSize,
    shared_memory_offset: offset,
  };
  return new Map(Object.entries(given).filter(([, value]) => value !== undefined));
}

test("a slice is read anew each time, and written in place", (t) => {
  const { memory, file } = start(t);
  const slice = memory.locate(place("tide", 4n, 1n), "X");
  assert.equal(String(slice.read()), "3456");
  slice.write(payloadOf([Buffer.from("a"), Buffer.from("bc")]));
  assert.equal(String(slice.read()), "abc6");
  assert.throws(() => slice.write(Buffer.from("vwxyz")), /'X' \(4 bytes\) should be at least 5 bytes/);
  assert.equal(readFileSync(file, "utf8"), "012abc6789");
  assert.equal(memory.locate(new Map(), "X"), undefined);
});

test("regions are listed, are unique by name, and can be unregistered twice", (t) => {
  const { memory } = start(t);
  memory.registerSystem({ ...TIDE, name: "ebb", key: "object" });
  assert.deepEqual(memory.systemStatus("tide"), [TIDE]);
  assert.throws(() => memory.registerSystem(TIDE), { code: "ALREADY_EXISTS" });
  memory.unregisterSystem("tide");
  memory.unregisterSystem("tide");
  assert.throws(() => memory.systemStatus("tide"), { code: "NOT_FOUND" });
  assert.equal(memory.systemStatus("").length, 1);
  memory.unregisterSystem("");
  assert.deepEqual(memory.systemStatus(""), []);
});

test("a slice must lie inside its region", (t) => {
  const { memory } = start(t);
  assert.equal(String(memory.locate(place("tide", 6n), "X").read()), "234567");
  for (const bad of [
    place("tide", 6n, 1n),
    place("tide", 1n, -1n),
    place("tide", 2n ** 64n - 1n, 2n),
    place("tide", 1.5),
    place("tide", "1"),
    place("tide"),
    place(5n, 1n),
  ]) {
    assert.throws(() => memory.locate(bad, "X"), { code: "INVALID_ARG", message: /'X'/ });
  }
  assert.throws(() => memory.locate(place("ebb", 1n), "X"), { code: "NOT_FOUND", message: /'ebb'/ });
});

test("a truncated object gives an error, and does not grow again", (t) => {
  const { memory, file } = start(t);
  const slice = memory.locate(place("tide", 4n), "X");
  truncateSync(file, 5);
  assert.throws(() => slice.read(), /truncated/);
  assert.throws(() => slice.write(Buffer.from("abcd")), /truncated/);
  assert.equal(readFileSync(file, "utf8"), "01234");
});

test("a slice of an unregistered region never reaches the region's successor", (t) => {
  const { memory, file } = start(t);
  const slice = memory.locate(place("tide", 4n), "X");
  memory.unregisterSystem("tide");
  memory.registerSystem(TIDE);
  assert.throws(() => slice.read(), /was unregistered/);
  assert.throws(() => slice.write(Buffer.from("abcd")), /was unregistered/);
  assert.equal(readFileSync(file, "utf8"), "0123456789");
});

test("only a range of a plain file in the folder can be registered, and a refusal leaks nothing", (t) => {
  const { memory, root, shm } = start(t);
  writeFileSync(join(root, "outside"), "0123456789");
  symlinkSync(join(root, "outside"), join(shm, "link"));
  mkdirSync(join(shm, "folder"));
  execFileSync("mkfifo", [join(shm, "pipe")]);
  const descriptors = readdirSync("/dev/fd").length;
  const keys = [
    "../outside",
    "/folder/../object",
    "/link",
    "/folder",
    "/pipe",
    "/absent",
    "..",
    "/",
    "",
    "object\0",
  ];
  for (const change of [
    ...keys.map((key) => ({ key, offset: 0, byte_size: 0 })),
    { byte_size: 9 },
    { offset: -1 },
    { byte_size: 0.5 },
    { name: "" },
  ]) {
    const code = ["/link", "/folder", "/absent"].includes(change.key) ? "INTERNAL" : "INVALID_ARG";
    assert.throws(() => memory.registerSystem({ ...TIDE, name: "ebb", ...change }), { code });
  }
  assert.deepEqual(memory.systemStatus(""), [TIDE]);
  assert.equal(readdirSync("/dev/fd").length, descriptors);
});

test("the number of regions is bounded, and disposal closes them all", (t) => {
  const { memory } = start(t);
  const descriptors = readdirSync("/dev/fd").length;
  for (let count = 1; count < MAX_REGIONS; count++) memory.registerSystem({ ...TIDE, name: `r${count}` });
  assert.throws(() => memory.registerSystem({ ...TIDE, name: "ebb" }), /the limit/);
  memory[Symbol.dispose]();
  assert.equal(readdirSync("/dev/fd").length, descriptors - 1);
  assert.throws(() => memory.registerSystem(TIDE), { code: "UNAVAILABLE" });
});

test("it is off until allowed, and there never is a CUDA region", () => {
  const off = new ClientMemory(false);
  const refused = { code: "UNSUPPORTED", message: /allow-client-shm/ };
  assert.throws(() => off.registerSystem(TIDE), refused);
  assert.throws(() => off.locate(place("tide", 1n), "X"), refused);
  const on = new ClientMemory(true);
  assert.throws(() => on.registerCuda("tide"), { code: "INVALID_ARG", message: /Use system shared memory/ });
  assert.throws(() => on.cudaStatus("tide"), { code: "NOT_FOUND" });
  assert.deepEqual(on.cudaStatus(""), []);
});
