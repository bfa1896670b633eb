import assert from "node:assert/strict";
import { test } from "node:test";
import { endpointIn } from "./location.ts";
import { cloudLocation } from "./table.ts";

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
    const { endpoint, bucket, prefix } = cloudLocation(text);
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
      () => cloudLocation(`s3://${rest}`),
      ({ message }) => message.includes("s3://BUCKET/PATH") && !message.includes("secret"),
      rest,
    );
  }
});

test("gs:// and as:// give their account, bucket and prefix", () => {
  for (const [text, ...expected] of [
    ["gs://bucket", undefined, "bucket", ""],
    ["gs://my.bucket//a//b?c/", undefined, "my.bucket", "a/b?c/"],
    ["as://team/container", "team", "container", ""],
    ["as://team.blob.core.windows.net/container/a/b", "team", "container", "a/b/"],
  ]) {
    const { account, bucket, prefix } = cloudLocation(text);
    assert.deepEqual([account, bucket, prefix], expected, text);
  }
  assert.equal(cloudLocation("./gs://folder"), undefined);
});

test("credentials in a gs:// or as:// address, or in an endpoint, are refused without being repeated", () => {
  const isDiscreet = ({ message }) =>
    /BUCKET|CONTAINER|HOST:PORT/.test(message) && !message.includes("secret");
  for (const text of [
    "gs://",
    "gs://id:secret@bucket",
    "as://secret",
    "as://a:secret@b/c",
    "as://a/b/c?sig=secret",
  ])
    assert.throws(() => cloudLocation(text), isDiscreet, text);
  for (const URL of ["secret:80", "http://id:secret@host", "https://host/?sig=secret"])
    assert.throws(() => endpointIn({ URL }, "URL"), isDiscreet, URL);
  assert.equal(endpointIn({ URL: "http://host:80/account/\n" }, "URL"), "http://host:80/account");
});
