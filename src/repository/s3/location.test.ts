import assert from "node:assert/strict";
import { test } from "node:test";
import { parseS3Location } from "./location.ts";

test("each of Triton's spellings gives its endpoint, bucket and prefix", () => {
  for (const [text, ...expected] of [
    ["s3://bucket", undefined, "bucket", ""],
    ["s3://my.bucket//a//b c/", undefined, "my.bucket", "a/b c/"],
    ["s3://bucket/at:12/x@y", undefined, "bucket", "at:12/x@y/"],
    ["s3://store:9000/bucket", "http://store:9000", "bucket", ""],
    ["s3://http://store:80/bucket/a", "http://store:80", "bucket", "a/"],
    ["s3://https://store.test:443/bucket/a", "https://store.test:443", "bucket", "a/"],
    ["s3://https://store.test/bucket/a", "https://store.test", "bucket", "a/"],
    ["s3://[::1]:9000/bucket/a", "http://[::1]:9000", "bucket", "a/"],
  ]) {
    const { endpoint, bucket, prefix } = parseS3Location(text);
    assert.deepEqual([endpoint, bucket, prefix], expected, text);
  }
});

test("a malformed address is refused without being repeated", () => {
  for (const rest of [
    "",
    "https://",
    "store:9000",
    "store:99999/bucket",
    "id:secret@store:9000/bucket",
    "id:secret/more@store/bucket",
    "https://secret@store/bucket",
    "secret@bucket/path",
  ]) {
    assert.throws(
      () => parseS3Location(`s3://${rest}`),
      ({ message }) => message.includes("s3://BUCKET/PATH") && !message.includes("secret"),
      rest,
    );
  }
});
