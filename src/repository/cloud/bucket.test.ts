import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { SdkBucket } from "./bucket.ts";
import { ObjectChanged } from "./failures.ts";
import { driver } from "./stores/s3.ts";
import { cloudLocation } from "./table.ts";

test("a 404 from S3 means that an object changed only if it says NoSuchKey", async (t) => {
  const server = createServer(({ url }, response) => {
    const code = url.includes("deleted") ? "NoSuchKey" : "NoRoute";
    response.writeHead(404).end(`<Error><Code>${code}</Code><Message>Not here.</Message></Error>`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  process.env.AWS_EC2_METADATA_DISABLED = "true";
  const env = { AWS_ACCESS_KEY_ID: "id", AWS_SECRET_ACCESS_KEY: "key", AWS_REGION: "here" };
  using bucket = new SdkBucket(cloudLocation(`s3://127.0.0.1:${server.address().port}/bucket`), {
    ...driver,
    connect: (location, sockets) => driver.connect(location, sockets, env),
  });
  const fetch = (key) =>
    bucket.fetch({ object: { key, size: 1, etag: "1" }, start: 0, end: 1, file: "" }, t.signal);
  await assert.rejects(fetch("deleted"), ObjectChanged);
  await assert.rejects(fetch("blocked"), /cannot download .*NoRoute \(404\): Not here/);
});
