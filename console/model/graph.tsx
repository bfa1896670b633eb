import type { JSX } from "preact";
import type { ModelConfig, VersionActivity } from "../api/documents.ts";
import { linkTo } from "../place.ts";
import { duration } from "../ui/format.ts";
import { Panel } from "../ui/parts.tsx";
import { type GraphNode, layOut, NODE_HEIGHT } from "./graph-layout.ts";

interface GraphProps {
  readonly config: ModelConfig;
  readonly activity: VersionActivity;
  readonly meansUs: readonly (number | null)[];
}

/** The edges are drawn; the nodes are ordinary elements over them, so they are links and clip their text. */
export function GraphPanel({ config, activity, meansUs }: GraphProps): JSX.Element {
  const { nodes, width, height } = layOut(config);
  const slowestUs = Math.max(...meansUs.map((mean) => mean ?? 0));
  const boxOf = ({ x, y, width }: GraphNode) => ({
    left: `${x}px`,
    top: `${y - NODE_HEIGHT / 2}px`,
    width: `${width}px`,
    height: `${NODE_HEIGHT}px`,
  });

  function show(node: GraphNode): JSX.Element | null {
    const { kind, name, index } = node;
    if (kind === "bend") return null;
    if (kind !== "step") {
      return (
        <li class="node port" style={boxOf(node)} title={name}>
          <span class="muted">{kind}</span> <span class="name">{name}</span>
        </li>
      );
    }
    const step = activity.steps[index];
    // For a moment after a reload, the configuration may be the one from before it.
    const isCurrent = step?.name === name;
    const meanUs = isCurrent ? meansUs[index] : undefined;
    return (
      <li class="node step" style={boxOf(node)} title={name}>
        <a class="name" href={isCurrent ? linkTo(step, step.version) : linkTo({ name, namespace: "" })}>
          {name}
        </a>{" "}
        <span class="time">{meanUs === null ? "none since the load" : duration(meanUs)}</span>
        <span class="share" style={{ width: `${meanUs ? (100 * meanUs) / slowestUs : 0}%` }} />
      </li>
    );
  }

  return (
    <Panel
      title="Steps"
      aside={
        <span class="muted">
          Mean time of its successful calls, queueing included. A step's reload starts it afresh.
        </span>
      }
    >
      <div class="graph-view">
        <div class="graph" style={{ width: `${width}px`, height: `${height}px` }}>
          <svg width={width} height={height} aria-hidden="true">
            {nodes.flatMap((to) => Array.from(to.sources, ([from, tensors]) => edge(from, to, tensors)))}
          </svg>
          <ol>{nodes.toSorted((a, b) => a.column - b.column).map(show)}</ol>
        </div>
      </div>
    </Panel>
  );
}

const LONGEST_LABEL = 13;

function edge(from: GraphNode, to: GraphNode, tensors: readonly string[]): JSX.Element {
  const start = from.x + from.width;
  const middle = (start + to.x) / 2;
  const end = to.kind === "bend" ? `h${to.width}` : "m-6-4l6 4l-6 4";
  // An input or an output shows its tensor's name itself.
  const label = from.kind === "input" || to.kind === "output" ? "" : tensors.join(", ");
  return (
    <g>
      <title>{tensors.join(", ")}</title>
      <path d={`M${start} ${from.y}C${middle} ${from.y} ${middle} ${to.y} ${to.x} ${to.y}${end}`} />
      <text x={middle} y={(from.y + to.y) / 2 - 7}>
        {label.length > LONGEST_LABEL ? `${label.slice(0, LONGEST_LABEL - 1)}…` : label}
      </text>
    </g>
  );
}
