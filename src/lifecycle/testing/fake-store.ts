import { invalid } from "../../base/status.ts";
import { ensemble, filled, step, tensorSpec } from "../../config/testing/configs.ts";
import { ModelFolder } from "../../repository/folder.ts";

const TENSORS = `max_batch_size: 2 ${tensorSpec("input", "X", "dims: 1")} ${tensorSpec("output", "Y", "dims: 1")}`;

/**
 * `revision` stands for the files: it is what the model answers. `fault` is "config", "import" or
 * "initialize"; the last fails only the last instance. `loads` is a model that `initialize` loads.
 */
const DEFAULTS = { revision: 1, versions: [1], count: 1, demand: 1, fault: undefined, config: "", group: "" };

function configText({ steps, count, demand, config, group }) {
  if (steps) {
    const tensors = ["X", ...steps.slice(1).map((name) => `for_${name}`), "Y"];
    return ensemble(
      steps.map((name, index) => step(name, tensors[index], tensors[index + 1])),
      `${TENSORS} ${config}`,
    );
  }
  return `backend: "python" ${TENSORS} ${config} version_policy { all {} }
    instance_group { count: ${count} ${group} rate_limiter { resources { name: "R" count: ${demand} } } }`;
}

/** Parsing would otherwise be much of the property test's time. */
const parsed = new Map();

function configOf(name, files) {
  const text = `name: "${name}" ${configText(files)}`;
  if (!parsed.has(text)) parsed.set(text, filled(text, ["model.py"], name));
  return parsed.get(text);
}

/** One repository, in memory. */
export class FakeStore {
  /** What is on disk now, by name. */
  models = new Map();
  /** What each name's latest read found. */
  lastRead = new Map();
  /** Every copy that has been read, by directory. */
  copies = new Map();
  unreachable = false;
  #chores;
  #ledger;

  constructor(chores, ledger) {
    this.#chores = chores;
    this.#ledger = ledger;
  }

  write(name, changes = {}) {
    this.models.set(name, { ...DEFAULTS, ...this.models.get(name), ...changes });
  }

  async list() {
    if (this.unreachable) throw invalid("the repository is out of reach");
    return new Map(Array.from(this.models.keys(), (name) => [name, ["repository"]]));
  }

  async locate(name) {
    return this.models.has(name) ? ["repository"] : [];
  }

  async read(_repository, name) {
    await this.#chores.wait(`read ${name}`);
    const files = this.models.get(name);
    if (!files || files.fault === "config") throw invalid("config.pbtxt cannot be read");
    this.lastRead.set(name, files);
    const directory = `/${this.copies.size}/${name}`;
    const item = this.#ledger.acquire(`folder ${directory}`);
    this.copies.set(directory, { files, item });
    return {
      folder: new ModelFolder(directory, { [Symbol.asyncDispose]: async () => item.release() }),
      config: configOf(name, files),
      versions: new Map(files.versions.map((version) => [version, `${files.revision} ${files.fault}`])),
      hasChanged: async () => this.models.get(name)?.revision !== files.revision,
    };
  }
}
