import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { call, modelPath, toApiError } from "../api/client.ts";
import type { Dependents, IndexedModel, IndexedVersion, ModelId } from "../api/documents.ts";
import { isSameModel, type Row } from "../data/rows.ts";
import type { Server } from "../data/server.ts";
import { counted, listed, versionList } from "../ui/format.ts";

type Action = "load" | "reload" | "unload";

interface ControlsProps {
  readonly server: Server;
  readonly model: ModelId;
  /** The model's own. */
  readonly rows: readonly Row[];
  /** With the versions that now serve. */
  onLoaded(versions: readonly (number | null)[]): void;
}

interface Result {
  readonly text: string;
  readonly hasFailed: boolean;
  /** The model as the action left it. The result shows until anyone changes that. */
  readonly stamp: string;
}

export function Controls({ server, model, rows, onLoaded }: ControlsProps): JSX.Element {
  const [running, setRunning] = useState<Action | undefined>(undefined);
  const [result, setResult] = useState<Result | undefined>(undefined);
  const indexed = rows.find((row) => row.indexed)?.indexed;
  const stamp = stampOf(indexed);
  useEffect(() => setResult((last) => (last?.stamp === stamp ? last : undefined)), [stamp]);
  // The reader may have gone to another version, or another page, by the time that a load ends.
  const loaded = useRef(onLoaded);
  loaded.current = onLoaded;
  useEffect(
    () => () => {
      loaded.current = () => {};
    },
    [],
  );
  const serves = rows.some(({ activity }) => activity);
  // An ensemble without its steps is still loaded, and would come back with them.
  const isLoaded = serves || !!indexed?.missingSteps.length;
  const isBlocked = !!running || server.status === "stopping";

  async function act(action: Action): Promise<void> {
    if (isBlocked) return;
    setRunning(action);
    let failure: string | undefined;
    try {
      if (action === "unload" && !confirm(await unloadQuestion(server, model.name)))
        return setRunning(undefined);
      setResult(undefined);
      await call(`v2/repository/${modelPath(model.name)}/${action === "unload" ? action : "load"}`, null, "");
    } catch (thrown) {
      const { status, message } = toApiError(thrown);
      failure =
        status === 0
          ? `The ${action} got no answer, and may still be under way.`
          : `The ${action} failed: ${message.split("\n", 1)[0]}`;
    }
    const models = await server.refresh();
    const after = models ? models.find((each) => isSameModel(each, model)) : indexed;
    const success = action === "unload" ? "Unloaded." : loadReport(action, indexed, models && after);
    // The page itself says that a reload has failed, whoever asked for it.
    const isOnShow = failure && action === "reload" && after?.failure && servingIn(after).length > 0;
    if (!isOnShow) setResult({ text: failure ?? success, hasFailed: !!failure, stamp: stampOf(after) });
    if (!failure && action !== "unload") loaded.current(servingIn(after).map(({ version }) => version));
    setRunning(undefined);
  }

  if (!server.controllable) {
    return <p class="muted hint">To load and unload here, start with --model-control-mode=explicit.</p>;
  }
  // Not `disabled`, which would drop the keyboard's focus.
  return (
    <>
      <div class="buttons">
        <button
          type="button"
          class={serves ? "" : "primary"}
          aria-disabled={isBlocked}
          onClick={() => act(serves ? "reload" : "load")}
        >
          {running && running !== "unload" ? "Loading…" : serves ? "Reload" : "Load"}
        </button>
        {isLoaded && (
          <button type="button" class="danger" aria-disabled={isBlocked} onClick={() => act("unload")}>
            Unload
          </button>
        )}
      </div>
      {result && (
        <p class={`notice ${result.hasFailed ? "bad" : "good"}`} role="alert">
          {result.text}
        </p>
      )}
    </>
  );
}

function servingIn(model: IndexedModel | undefined): IndexedVersion[] {
  return model?.versions.filter(({ generation }) => generation) ?? [];
}

function stampOf(model: IndexedModel | undefined): string {
  return JSON.stringify([
    model?.change,
    model?.failure,
    servingIn(model).map(({ generation }) => generation),
  ]);
}

function loadReport(
  action: Action,
  before: IndexedModel | undefined,
  after: IndexedModel | undefined,
): string {
  const done = action === "load" ? "Loaded." : "Reloaded.";
  if (!after) return done;
  const [old, now] = [servingIn(before), servingIn(after)];
  const isKept = ({ generation }: IndexedVersion): boolean =>
    old.some((each) => each.generation === generation);
  const changes = {
    Started: now.filter((each) => !isKept(each)),
    "Needed no restart": now.filter(isKept),
    Stopped: old.filter(({ version }) => !now.some((each) => each.version === version)),
  };
  const told = Object.entries(changes)
    .filter(([, versions]) => versions.length > 0)
    .map(([change, versions]) => `${change}: ${versionList(versions.map(({ version }) => version))}.`);
  return [done, ...told].join(" ");
}

/** An unload goes by name, so it takes every version in every namespace. */
async function unloadQuestion(server: Server, name: string): Promise<string> {
  const answer = await call(`console/internal/${modelPath(name)}/dependents`, null);
  const { names, hidden }: Dependents = await answer.json();
  const serving = server.rows.filter((row) => row.name === name && row.activity);
  const versions = serving.map(({ version, place }) => (place ? `v${version} of ${place}` : `v${version}`));
  const ensembles =
    hidden > 0 ? [...names, `${counted(hidden, "ensemble")} that this key may not see`] : names;
  return [
    `Unload ${name}?`,
    versions.length > 0
      ? `Versions that will stop: ${listed(versions.reverse())}.`
      : "It will not serve again when its steps do.",
    ensembles.length > 0 && `Ensembles that will stop with it: ${listed(ensembles)}.`,
    "Requests that have been accepted will finish.",
    server.loadsOnDemand && "The next request will load it again.",
  ]
    .filter(Boolean)
    .join("\n");
}
