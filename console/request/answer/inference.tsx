// The answer of `infer`.
import type { JSX } from "preact";
import type { Datatype } from "../../../src/tensor/datatype.ts";
import { ONE_LINE, parseExact, write } from "../../data/json.ts";
import { size } from "../../ui/format.ts";
import { cut } from "../draft.ts";
import { showShape } from "../port.ts";
import { download } from "../save.tsx";
import type { Answer } from "./answer.ts";
import { type Numbers, type Output, outputJson, outputOf, type Strings, textIn } from "./output.ts";
import { MOST_CLASSES, MOST_ROWS, More, Ranking, Rows, type Scored, Values } from "./parts.tsx";
import { EncodedPicture, pictureFormatOf, pixelLayoutOf, TensorPicture } from "./picture.tsx";

const MOST_PICTURES = 8;
const MOST_CHARACTERS = 20_000;

interface Document {
  readonly parameters?: object;
  readonly outputs: readonly {
    readonly name: string;
    readonly datatype: Datatype;
    readonly shape: readonly number[];
    readonly parameters: { readonly binary_data_size: number };
  }[];
}

export function inferenceAnswer(
  body: Uint8Array<ArrayBuffer>,
  headers: Headers,
  labels: ReadonlyMap<string, readonly string[]>,
): Answer {
  let at = Number(headers.get("Inference-Header-Content-Length") ?? body.length);
  const { outputs: described, ...rest } = parseExact(
    new TextDecoder().decode(body.subarray(0, at)),
  ) as Document;
  const outputs = described.map(({ name, datatype, shape, parameters }) => {
    at += parameters.binary_data_size;
    return outputOf(name, datatype, shape, body.subarray(at - parameters.binary_data_size, at));
  });
  return {
    fileName: "answer.json",
    view: () => (
      <>
        {outputs.map((output) => (
          <div key={output.name}>
            <p class="type">
              <b>{output.name}</b>: {output.datatype} {showShape(output.shape)}{" "}
            </p>
            <OutputView output={output} labels={labels.get(output.name)} />
          </div>
        ))}
        {outputs.length === 0 && <p class="muted">It has no outputs.</p>}
        {rest.parameters && <pre>Parameters: {cut(write(rest.parameters, ONE_LINE), MOST_CHARACTERS)}</pre>}
      </>
    ),
    *whole() {
      const tensors: string[] = [];
      for (const output of outputs) tensors.push(yield* outputJson(output));
      return `${write(rest, ONE_LINE).slice(0, -1)}, "outputs": [\n${tensors.join(",\n")}\n]}\n`;
    },
  };
}

function OutputView({
  output,
  labels,
}: {
  output: Output;
  labels: readonly string[] | undefined;
}): JSX.Element {
  const { shape, count } = output;
  if (count === 0) return <pre>[]</pre>;
  if (output.datatype === "BYTES") {
    const caption = (at: number) => (count > 1 ? placeOf(at, shape) : undefined);
    return <Rows count={count} caption={caption} row={(at) => <StringView output={output} index={at} />} />;
  }
  const length = shape.at(-1) ?? 1;
  const rows = count / length;
  const caption = (row: number) => (rows > 1 ? placeOf(row, shape.slice(0, -1)) : undefined);
  const values = (
    <Rows
      count={rows}
      caption={caption}
      row={(row) => <Values output={output} start={row * length} length={length} rows={rows} />}
    />
  );
  const layout = pixelLayoutOf(output);
  // Models often give their scores as [N, classes, 1, 1].
  const classAxis = shape.findLastIndex((length) => length > 1);
  const classes = shape[classAxis] ?? 1;
  let readable: JSX.Element | undefined;
  if (
    labels &&
    classes > 1 &&
    (classAxis > 0 || shape.length === 1 || classes === labels.length) &&
    !layout
  ) {
    readable = (
      <Rows
        count={count / classes}
        caption={(row) => (count > classes ? placeOf(row, shape.slice(0, classAxis)) : undefined)}
        row={(row) => <Ranking ranked={best(output, row * classes, classes, labels)} />}
      />
    );
  } else if (layout) {
    readable = (
      <>
        <div class="pictures">
          {Array.from({ length: Math.min(layout.pictures, MOST_PICTURES) }, (_, at) => (
            <TensorPicture key={at} output={output} layout={layout} index={at} />
          ))}
        </div>
        <More count={layout.pictures - MOST_PICTURES} noun="picture" />
      </>
    );
  }
  if (!readable) return values;
  return (
    <>
      {readable}
      <details>
        <summary class="note muted">Values</summary>
        {values}
      </details>
    </>
  );
}

/** The index of the item that is at this place in row-major order. */
function placeOf(at: number, shape: readonly number[]): string {
  let rest = at;
  const reversed = shape.toReversed().map((length) => {
    const index = rest % length;
    rest = Math.floor(rest / length);
    return index;
  });
  return showShape(reversed.toReversed());
}

/** In one pass, since a vocabulary is long. */
function best(output: Numbers, start: number, classes: number, labels: readonly string[]): Scored[] {
  const top: Scored[] = [];
  for (let at = 0; at < classes; at++) {
    const score = output.numberAt(start + at);
    const beaten = top.findIndex((other) => score > other.score || Number.isNaN(other.score));
    if (beaten < 0 && top.length === MOST_CLASSES) continue;
    top.splice(beaten < 0 ? top.length : beaten, 0, { label: labels[at] ?? `Class ${at}`, score });
    top.length = Math.min(top.length, MOST_CLASSES);
  }
  return top;
}

function StringView({ output, index }: { output: Strings; index: number }): JSX.Element {
  const bytes = output.bytesAt(index);
  const format = pictureFormatOf(bytes);
  const text = format ? undefined : textIn(bytes);
  if (text === "") return <p class="muted">An empty text</p>;
  if (text) return <pre>{cut(text, MOST_CHARACTERS / Math.min(output.count, MOST_ROWS))}</pre>;
  const name = `${output.name}-${index}.${format ?? "bin"}`;
  return (
    <div class="buttons">
      {format && <EncodedPicture blob={new Blob([bytes])} label={name} />}
      <span class="muted">{size(bytes.length)}</span>
      <button type="button" class="small" onClick={() => download(name, bytes)}>
        Save {name}
      </button>
    </div>
  );
}
