import assert from "node:assert/strict";
import { test } from "node:test";
import { parseAddress } from "./address.ts";

test("a server's address is read as people type it", () => {
  for (const [typed, ...expected] of [
    [" localhost:8001 ", "localhost:8001", "", undefined, "HTTP"],
    [":8000", "localhost:8000", "", undefined, "HTTP"],
    ["host:80/", "host:80", "", undefined, "HTTP"],
    ["HTTP://host:8000/v2/models/m/infer", "host:8000", "", false, "HTTP"],
    ["https://host/team/v2/", "host:443", "/team", true, "HTTP"],
    ["grpc://[::1]:8001/", "[::1]:8001", "", false, "gRPC"],
    ["grpcs://host", "host:443", "", true, "gRPC"],
  ])
    assert.deepEqual(Object.values(parseAddress(typed)), expected);
  for (const typed of ["", "host", "8001", "traffic.rec", "ftp://host:1", "host:99999"])
    assert.throws(() => parseAddress(typed), /Give host:port/, typed);
  for (const typed of ["http://me:secret@host:1", "http://host:1/?key=secret", "ftp://host:1/?key=secret"])
    assert.throws(
      () => parseAddress(typed),
      ({ message }) => !message.includes("secret"),
    );
});
