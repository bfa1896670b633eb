import { mkdir, realpath, rm, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { unlessAborted } from "../base/abort.ts";
import { Scope } from "../base/scope.ts";
import { invalid, quote } from "../base/status.ts";
import { configChoices } from "../repository/config-file.ts";
import type { Reaper } from "../worker/reaper.ts";
import { copyRepository } from "./scratch-repository.ts";
import { ScratchServer } from "./scratch-server.ts";
import type { Subject } from "./subject.ts";

/** What a candidate changes in one model's folder. */
export interface ModelFiles {
  readonly model: string;
  /** Of the configuration. */
  readonly text: string;
  /** By path in the folder: where the file is now. */
  readonly added: ReadonlyMap<string, string>;
}

export interface ServerChoices {
  readonly configName: string | undefined;
  readonly serverFlags: readonly string[];
}

/** A copy of the repository with a server of its own, for one candidate at a time. */
export class ServerSlot implements AsyncDisposable {
  readonly #subject: Subject;
  readonly #choices: ServerChoices;
  readonly #reaper: Reaper;
  #open: { server: ScratchServer; repository: string; owned: Scope } | undefined;

  constructor(subject: Subject, choices: ServerChoices, reaper: Reaper) {
    this.#subject = subject;
    this.#choices = choices;
    this.#reaper = reaper;
  }

  get isOpen(): boolean {
    return this.#open !== undefined;
  }

  /** After a load. */
  get server(): ScratchServer {
    return this.#open?.server as ScratchServer;
  }

  /** An error names the user's files, not their copies. */
  async load(changes: readonly ModelFiles[], abort: AbortSignal): Promise<void> {
    const isNew = !this.#open;
    this.#open ??= await this.#start(abort);
    const { server, repository } = this.#open;
    const { name } = this.#subject;
    const steps = async (): Promise<void> => {
      for (const { model, text, added } of changes) {
        // A reload would hold two copies of the model, and would have to pass its gate.
        if (!isNew) await server.unload(model);
        const config = join(repository, model, configChoices(this.#choices.configName)[0] as string);
        await vacate(config, repository);
        if (text !== "") await writeFile(config, text);
        for (const [path, source] of added) {
          await vacate(join(repository, model, path), repository);
          await symlink(source, join(repository, model, path));
        }
      }
      await server.load(name);
    };
    try {
      await unlessAborted(abort, steps());
    } catch (error) {
      // It may still be loading, or have died.
      await this[Symbol.asyncDispose]();
      if (error instanceof Error && !abort.aborted)
        error.message = error.message.replaceAll(repository, () => this.#subject.repository);
      throw error;
    }
  }

  /** The next load starts anew. */
  async [Symbol.asyncDispose](): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    await open?.owned[Symbol.asyncDispose]();
  }

  async #start(abort: AbortSignal): Promise<{ server: ScratchServer; repository: string; owned: Scope }> {
    await using starting = new Scope();
    const { models, mayCallOthers } = this.#subject;
    const repository = join(starting.use(await this.#reaper.scratchFolder()).path, "models");
    await copyRepository(this.#subject.repository, repository, [...models.keys()], mayCallOthers, abort);
    const server = starting.use(
      await ScratchServer.start(repository, this.#choices.serverFlags, this.#reaper, abort),
    );
    return { server, repository, owned: starting.move() };
  }
}

/** Makes room for a file, so that nothing is written through a link to the user's own. */
async function vacate(path: string, repository: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const folder = await realpath(dirname(path));
  if (!folder.startsWith(`${await realpath(repository)}/`))
    throw invalid(`${quote(folder)} could not be copied, since it holds TMPDIR or a Python environment.`);
  await rm(path, { force: true });
}
