import type { Steps } from "../../base/steps.ts";
import { JsonWriter } from "../../tensor/json/writer.ts";
import { type Exchange, JSON_TYPE } from "../transport/exchange.ts";

/** Sends a JSON list, between two other pieces of JSON if they are given. Other requests get turns between its items. */
export function* sendList(
  exchange: Exchange,
  count: number,
  itemAt: (index: number) => unknown,
  [before, after]: readonly [string, string] = ["", ""],
): Steps<void> {
  const writer = new JsonWriter();
  writer.text(`${before}[`);
  for (let index = 0; index < count; index++) {
    const item = JSON.stringify(itemAt(index));
    // An item can be far larger than what the model sent for it, as when each score gets a label.
    exchange.call.reserve(item.length);
    writer.text(index > 0 ? `,${item}` : item);
    if (writer.pace.due(item.length)) yield;
  }
  writer.text(`]${after}`);
  exchange.send(200, ["Content-Type", JSON_TYPE], writer.take());
}
