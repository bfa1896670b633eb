// node ai-sdk.cjs URL MODEL METHOD ARGUMENTS: runs one method of __init__.py's interface, and prints its result.
// CommonJS, since only `require` looks in NODE_PATH.
const { createOpenAI } = require("@ai-sdk/openai");
const { generateText, Output, stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const [baseURL, name, method, json] = process.argv.slice(2);
const model = createOpenAI({ baseURL, apiKey: "none" })(name);
const schema = z.object({ city: z.enum(["Paris", "Rome"]), days: z.number().int().min(1).max(3) });
const tools = {
  get_weather: tool({
    description: "Gives the weather in a city.",
    inputSchema: schema,
    execute: async ({ city, days }) => `${city}: sun for ${days}.`,
  }),
};

/** A stream's errors are otherwise only logged. */
function onError({ error }) {
  console.error(error);
  process.exitCode = 1;
}

const ask = (stream, options) => (stream ? streamText : generateText)({ model, onError, ...options });

const methods = {
  chat: async (prompt) => (await ask(false, { prompt })).text,
  async stream(prompt) {
    const pieces = [];
    for await (const piece of ask(true, { prompt }).textStream) pieces.push(piece);
    return pieces;
  },
  fill: async (prompt) => (await ask(false, { prompt, output: Output.object({ schema }) })).output,
  async call(prompt, force, stream) {
    const toolChoice = force ? { type: "tool", toolName: "get_weather" } : undefined;
    const result = await ask(stream, { prompt, tools, toolChoice });
    return (await result.toolCalls).map(({ toolName, input }) => [toolName, input]);
  },
  async converse(question, followUp, stream) {
    const messages = [{ role: "user", content: question }];
    const first = await ask(stream, { messages, tools, stopWhen: stepCountIs(5) });
    messages.push(...(await first.responseMessages), { role: "user", content: followUp });
    const second = await ask(stream, { messages, tools });
    return [await first.text, await second.text];
  },
};

methods[method](...JSON.parse(json)).then((result) => console.log(JSON.stringify(result)));
