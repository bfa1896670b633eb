/** The program of the probe. It ends when its channel to the server closes. */
import { messageOf } from "../base/status.ts";
import { QUESTIONS, type Questions } from "./questions.ts";

// A signal that is sent to every process of a service is for the server.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});

process.on("message", ({ name, args }: { name: keyof Questions; args: [never] }) => {
  let answer: object;
  try {
    answer = { value: QUESTIONS[name](...args) };
  } catch (error) {
    answer = { error: messageOf(error) };
  }
  process.send?.(answer, () => {});
});
