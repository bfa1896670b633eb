import { readFileSync } from "node:fs";
import { systemClock } from "../../../base/clock.ts";
import { loadLibc } from "../../../base/libc.ts";
import type { Scope } from "../../../base/scope.ts";
import type { SessionPlan } from "../plan.ts";
import { ArenaWatch } from "./arena-watch.ts";
import { Environment } from "./environment.ts";
import { NativeHeap } from "./native-heap.ts";
import { Session } from "./session.ts";

/** The sessions of a worker. Each lasts for as long as an instance uses it. */
export class Sessions implements Disposable {
  readonly arenas: ArenaWatch = new ArenaWatch(
    systemClock,
    process.memoryUsage.rss,
    () => this.#trim(),
    () => this.#isRunning(),
  );
  readonly #byKey = new Map<string, { readonly loading: Promise<Session>; users: number }>();
  readonly #loaded = new Set<Session>();
  readonly #heap = new NativeHeap(systemClock, loadLibc);
  #environment: Environment | undefined;

  /** `user` keeps the session, even one that fails to load. */
  use(key: string, plan: SessionPlan, user: Scope): Promise<Session> {
    const entry = this.#byKey.get(key) ?? { loading: this.#load(plan), users: 0 };
    this.#byKey.set(key, entry);
    entry.users += 1;
    user.defer(async () => {
      if (--entry.users > 0) return;
      this.#byKey.delete(key);
      const session = await entry.loading.catch(() => undefined);
      if (session) this.#loaded.delete(session);
      using _returning = this.#heap.returnFreed();
      await session?.[Symbol.asyncDispose]();
    });
    return entry.loading;
  }

  /** False while it cannot be told from the memory of a run or a load. */
  exceed(bytes: number): boolean {
    if (privateBytes() <= bytes || this.#byKey.size > this.#loaded.size) return false;
    if (this.#isRunning()) return false;
    this.arenas.trimNow();
    return privateBytes() > bytes;
  }

  [Symbol.dispose](): void {
    this.#heap[Symbol.dispose]();
    this.#environment?.[Symbol.dispose]();
  }

  async #load(plan: SessionPlan): Promise<Session> {
    using _returning = this.#heap.returnFreed();
    this.#environment ??= new Environment(plan.library);
    const session = await Session.load(this.#environment, plan);
    this.#loaded.add(session);
    return session;
  }

  #isRunning(): boolean {
    return [...this.#loaded].some((session) => session.isRunning);
  }

  #trim(): void {
    using _returning = this.#heap.returnFreed();
    for (const session of this.#loaded) session.trim();
    globalThis.gc?.();
    loadLibc()?.trimHeap();
  }
}

/** Without code, mapped weights and shared memory, which all come back by themselves. Throws but on Linux. */
function privateBytes(): number {
  return Number(/^RssAnon:\s*(\d+)/m.exec(readFileSync("/proc/self/status", "latin1"))?.[1]) * 1024;
}
