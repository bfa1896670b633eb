// The answers of the routes for embeddings, ranks, classes, entities and speech.
import type { JSX } from "preact";
import { counted } from "../../ui/format.ts";
import { cut } from "../draft.ts";
import { joined } from "../steps.ts";
import type { Answer } from "./answer.ts";
import { Said } from "./generation.tsx";
import { type Numbers, numbersOf } from "./output.ts";
import { MOST_CLASSES, MOST_ROWS, More, Ranking, Rows, type Scored, showScore, Values } from "./parts.tsx";

type Read = (body: Uint8Array) => Answer;

/** Is saved as it came. */
function jsonAnswer<T>(view: (document: T) => JSX.Element): Read {
  return (body) => {
    const text = new TextDecoder().decode(body);
    const drawn = view(JSON.parse(text));
    return { fileName: "answer.json", view: () => drawn, whole: () => joined(1, () => text, "") };
  };
}

export function ranksAnswer(documents: readonly string[]): Read {
  return jsonAnswer(({ results }: { results: { index: number; relevance_score: number }[] }) => {
    const ranked = results
      .slice(0, MOST_ROWS)
      .map(({ index, relevance_score }) => ({ label: documents[index] ?? "", score: relevance_score }));
    return (
      <>
        <Ranking ranked={ranked} />
        <More count={results.length - MOST_ROWS} noun="document" />
      </>
    );
  });
}

/** Of texts, or else of one picture. */
export function classesAnswer(texts: readonly string[] | undefined): Read {
  return jsonAnswer((document: Scored[] | Scored[][]) => {
    const rows = (texts ? document : [document]) as Scored[][];
    const row = (at: number) => <Ranking ranked={rows[at]?.slice(0, MOST_CLASSES) ?? []} />;
    return <Rows count={rows.length} caption={(at) => texts?.[at]} row={row} />;
  });
}

export function entitiesAnswer(texts: readonly string[]): Read {
  return jsonAnswer((rows: { entity_group: string; word: string; score: number }[][]) => {
    function row(at: number): JSX.Element {
      const entities = rows[at] ?? [];
      if (entities.length === 0) return <p class="muted">No entities</p>;
      const ranked = entities
        .slice(0, MOST_ROWS)
        .map(({ entity_group, word, score }) => ({ label: `${entity_group}: ${word}`, score }));
      return (
        <>
          <Ranking ranked={ranked} />
          <More count={entities.length - MOST_ROWS} noun="item" />
        </>
      );
    }
    return <Rows count={rows.length} caption={(at) => texts[at]} row={row} />;
  });
}

export const transcriptAnswer: Read = (body) => {
  const { text } = JSON.parse(new TextDecoder().decode(body));
  return {
    fileName: "transcript.txt",
    view: () => (text ? <Said text={text} /> : <p class="muted">No words</p>),
    whole: () => joined(1, () => text, ""),
  };
};

export const vectorAnswer: Read = jsonAnswer(([values = []]: number[][]) => {
  const { buffer, length } = Float32Array.from(values);
  return (
    <div>
      <p class="caption">{counted(length, "value")}, scaled to length 1</p>
      <Values
        output={numbersOf("", "FP32", [length], new Uint8Array(buffer))}
        start={0}
        length={length}
        rows={1}
      />
    </div>
  );
});

/** The vectors come in base64, and are saved as a list of lists. */
export function embeddingsAnswer(texts: readonly string[]): Read {
  return (body) => {
    const { data } = JSON.parse(new TextDecoder().decode(body)) as { data: { embedding: string }[] };
    function vectorAt(row: number): Numbers {
      const bytes = Uint8Array.from(atob(data[row]?.embedding ?? ""), (byte) => byte.charCodeAt(0));
      return numbersOf("", "FP32", [bytes.length / 4], bytes);
    }
    const first = vectorAt(0);
    function caption(row: number): string {
      const about =
        row === 0
          ? counted(first.count, "value")
          : `cosine with the first: ${showScore(cosine(first, vectorAt(row)))}`;
      return `${cut(texts[row] ?? "", 120)} (${about})`;
    }
    function row(at: number): JSX.Element {
      const vector = vectorAt(at);
      return <Values output={vector} start={0} length={vector.count} rows={data.length} />;
    }
    return {
      fileName: "embeddings.json",
      view: () => <Rows count={data.length} caption={caption} row={row} />,
      *whole() {
        const lines: string[] = [];
        for (const at of data.keys()) {
          const { count, textAt } = vectorAt(at);
          lines.push(`[${yield* joined(count, textAt, ", ")}]`);
        }
        return `[\n${lines.join(",\n")}\n]\n`;
      },
    };
  };
}

function cosine(a: Numbers, b: Numbers): number {
  function dot(x: Numbers, y: Numbers): number {
    let sum = 0;
    for (let at = 0; at < Math.min(x.count, y.count); at++) sum += x.numberAt(at) * y.numberAt(at);
    return sum;
  }
  return dot(a, b) / (Math.sqrt(dot(a, a) * dot(b, b)) || 1);
}
