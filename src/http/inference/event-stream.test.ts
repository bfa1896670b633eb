import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { invalid } from "../../base/status.ts";
import { STALL_US } from "../../flow/budget.ts";
import { packStrings } from "../../tensor/strings.ts";
import { MIB, message, STREAM, start, until } from "../testing/rig.ts";

const word = (text) => ({
  outputs: [{ name: "w", datatype: "BYTES", shape: [1], data: packStrings([text]) }],
});
const event = (text) => `data: {"model_name":"m","model_version":"3","w":${JSON.stringify(text)}}\n\n`;
const chunk = (text) => `${text.length.toString(16)}\r\n${text}\r\n`;

async function stream(t) {
  const rig = await start(t);
  rig.service.holdCalls();
  const client = await rig.wire(message(STREAM, {}));
  return { ...rig, client, call: await rig.service.call() };
}

/** Responds until the server says stop. */
async function flood(call) {
  let sent = 0;
  for (let pausedTurns = 0; pausedTurns < 20; await nextTurn()) {
    pausedTurns = call.paused ? pausedTurns + 1 : 0;
    if (!call.paused) call.respond(word(`${sent++}`.padEnd(100_000)), false);
    assert.ok(sent < 1000, "the producer was never paused");
  }
  return sent;
}

test("responses that come together leave in one chunk, and none waits for the next", async (t) => {
  const { client, call } = await stream(t);
  call.respond(word("a"), false);
  call.respond(word("b\n\nc"), false);
  await until(() => client.text.endsWith(chunk(event("a") + event("b\n\nc"))));
  call.respond(word("d"));
  await until(() => client.text.endsWith(chunk(event("d")) + chunk("")));
  assert.match(client.text, /Content-Type: text\/event-stream; charset=utf-8/);
});

test("the first response decides the status, and an error is an event", async (t) => {
  const { service, post } = await start(t);
  const boom = { error: invalid("boom") };
  const error = 'data: {"error":"boom"}\n\n';
  for (const [responses, status, text] of [
    [[], 200, ""],
    [[boom], 400, error],
    [[word("a"), boom, word("b")], 200, event("a") + error + event("b")],
  ]) {
    service.onCall = (call) => {
      for (const response of responses) call.respond(response, false);
      call.end();
    };
    const answer = await post(STREAM, {});
    assert.deepEqual([answer.status, await answer.text()], [status, text]);
  }
});

test("events keep their order when one is written in slices", async (t) => {
  const { service, post } = await start(t);
  service.holdCalls();
  const answer = post(STREAM, {});
  const call = await service.call();
  const texts = ["a", "b".repeat(MIB), "c", "d".repeat(MIB)];
  for (const text of texts) {
    call.respond(word(text), false);
    await nextTurn();
  }
  call.end();
  assert.ok((await (await answer).text()) === texts.map(event).join(""));
});

test("time spent encoding events is no stall of their reader", async (t) => {
  const { service, post, clock, warnings } = await start(t, { budgetBytes: MIB });
  service.holdCalls();
  const answers = [post(STREAM, {}), post(STREAM, {})];
  const calls = [await service.call(0), await service.call(1)];
  const text = "a".repeat(MIB);
  for (const call of calls) for (const final of [false, true]) call.respond(word(text), final);
  for (let turn = 0; turn < 4; turn++) {
    await nextTurn();
    clock.advanceUs(STALL_US / 2);
  }
  assert.deepEqual(warnings, []);
  for (const answer of answers) assert.ok((await (await answer).text()) === event(text).repeat(2));
});

test("a slow reader pauses its own producer, and gets everything once it reads", async (t) => {
  const { service, post, client, call } = await stream(t);
  client.socket.pause();
  const sent = await flood(call);
  service.onCall = (other) => other.respond(word("free"));
  assert.equal(await (await post(STREAM, {})).text(), event("free"));
  assert.deepEqual([call.paused, service.calls[1].paused], [true, false]);
  client.socket.resume();
  await until(() => !call.paused);
  call.end();
  await until(() => client.text.endsWith("\r\n0\r\n\r\n"));
  assert.equal(client.text.split("\n\n").length - 1, sent);
});

test("a reader that leaves cancels and frees its producer, and later responses are dropped", async (t) => {
  const { service, client, call } = await stream(t);
  client.socket.pause();
  await flood(call);
  client.socket.destroy();
  await until(() => call.cancelled && !call.paused);
  call.respond(word("late"), false);
  assert.equal(service.leases, 0);
});

test("responses that were not yet written give up their leases when the connection goes", async (t) => {
  const { service, frontend, call } = await stream(t);
  for (const text of ["a", "b".repeat(8 * MIB), "c"]) call.respond(word(text), false);
  await nextTurn();
  assert.equal(service.leases, 2);
  await frontend[Symbol.asyncDispose]();
  assert.equal(service.leases, 0);
});

test("draining lets a stream run to its end", async (t) => {
  const { frontend, client, call } = await stream(t);
  call.respond(word("a"), false);
  await client.answers(1);
  const drained = frontend.drain();
  call.respond(word("b"));
  await Promise.all([drained, client.closed]);
  assert.ok(client.text.endsWith(chunk(event("b")) + chunk("")));
});
