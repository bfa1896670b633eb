import { existsSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { freemem, totalmem } from "node:os";
import { type Clock, US_PER_SECOND } from "../base/clock.ts";
import { FAMILIES } from "./families.ts";
import type { Page } from "./page.ts";

/** The kernel counts in hundredths of a second, so a shorter interval would give mostly noise. */
const SHORTEST_INTERVAL_US = US_PER_SECOND / 4;

interface Ticks {
  readonly busy: number;
  readonly all: number;
}

/** What the operating system says about itself and about the workers. */
export class Machine {
  readonly #clock: Clock;
  readonly #proc: string;
  /** Undefined where there is no /proc. */
  #ticks: Ticks | undefined;
  #ticksAtUs: number;
  #utilization = 0;

  constructor(clock: Clock, proc = "/proc") {
    this.#clock = clock;
    this.#proc = proc;
    this.#ticksAtUs = clock.nowUs();
    try {
      this.#ticks = parseTicks(readFileSync(`${proc}/stat`, "latin1"));
    } catch {
      // A lack of descriptors must not pass for a lack of /proc.
      this.#ticks = existsSync(`${proc}/stat`) ? { busy: 0, all: 0 } : undefined;
    }
  }

  /** By pid, with 0 for a process that has ended. Undefined where there is no /proc. */
  async residentBytes(pids: readonly number[]): Promise<Map<number, number> | undefined> {
    if (!this.#ticks) return undefined;
    const read = async (pid: number): Promise<[number, number]> => {
      const kibibytes = /^VmRSS:\s*(\d+)/m.exec((await this.#read(`${pid}/status`)) ?? "")?.[1];
      return [pid, Number(kibibytes ?? 0) * 1024];
    };
    return new Map(await Promise.all(Array.from(new Set(pids), read)));
  }

  /** Brings the utilization up to date. */
  async measureCpu(): Promise<void> {
    const before = this.#ticks;
    const nowUs = this.#clock.nowUs();
    if (!before || nowUs - this.#ticksAtUs < SHORTEST_INTERVAL_US) return;
    this.#ticksAtUs = nowUs;
    const stat = await this.#read("stat");
    if (stat === undefined) return;
    const now = parseTicks(stat);
    this.#ticks = now;
    if (now.all > before.all) {
      this.#utilization = Math.min(Math.max((now.busy - before.busy) / (now.all - before.all), 0), 1);
    }
  }

  addTo(page: Page): void {
    if (this.#ticks) page.add(FAMILIES.cpuUtilization, "", this.#utilization);
    const totalBytes = totalmem();
    page.add(FAMILIES.memoryTotal, "", totalBytes);
    page.add(FAMILIES.memoryUsed, "", totalBytes - freemem());
  }

  #read(path: string): Promise<string | undefined> {
    return readFile(`${this.#proc}/${path}`, "latin1").catch(() => undefined);
  }
}

function parseTicks(stat: string): Ticks {
  const [user = 0, nice = 0, system = 0, idle = 0, ioWait = 0, irq = 0, softIrq = 0, steal = 0] = stat
    .split(/\s+/, 9)
    .slice(1)
    .map(Number);
  const busy = user + nice + system + irq + softIrq + steal;
  return { busy, all: busy + idle + ioWait };
}
