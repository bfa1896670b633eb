import { Rejection } from "../bench.ts";
import { keyOf } from "../settings.ts";
import { Trial } from "../trial.ts";

export const PRESENT = {
  model: "m",
  engine: "onnxruntime",
  instances: 2,
  threads: 0,
  batchSize: 4,
  delayUs: 0,
  paddingPercent: null,
};

export const NO_TARGET = { p99Ms: Infinity, maxClients: 512 };

/**
 * A made-up machine, whose time passes only as it works. `capacityOf(settings)` is the rate with clients enough.
 * Each run's speed is off by `noise`, and the machine's own speed wanders by a factor of two.
 */
export class Surface {
  runSecs = 0.8;
  devices = 1;
  secs = 0;
  loaded = [];

  constructor(capacityOf, { seed = 1, noise = 0.05, drift = 0.35, passes = () => true } = {}) {
    Object.assign(this, { capacityOf, noise, drift, passes, state: seed * 7919 + 12345 });
    this.phase = 7 * this.random();
  }

  random() {
    this.state = (this.state * 48271) % 2147483647;
    return this.state / 2147483647;
  }

  normal() {
    return Math.sqrt(-2 * Math.log(this.random())) * Math.cos(2 * Math.PI * this.random());
  }

  /** Without noise. Half of the capacity needs a request in each instance, and the rest a full batch. */
  rateOf(settings, clients) {
    const { instances, batchSize } = settings;
    const filled = Math.min(1, clients / (instances * batchSize));
    return this.capacityOf(settings) * Math.min(1, clients / instances) * (0.7 + 0.3 * filled);
  }

  /** The true best rate of these settings. */
  bestOf(settings, { p99Ms, maxClients }) {
    const rates = Array.from({ length: maxClients }, (_, at) => this.rateOf(settings, at + 1));
    return Math.max(0, ...rates.filter((rate, at) => (1200 * (at + 1)) / rate <= p99Ms));
  }

  nowSecs() {
    return this.secs;
  }

  async load(candidate, keep) {
    if (this.loaded.includes(keyOf(candidate))) return;
    this.secs += 1.5;
    this.loaded = [keyOf(keep)];
    if (!this.capacityOf(candidate[0])) throw new Rejection("it does not load");
    this.loaded.push(keyOf(candidate));
  }

  async run(candidate, clients) {
    if (!this.loaded.includes(keyOf(candidate))) throw new Error("a candidate ran that is not loaded");
    this.secs += 1;
    const speed = Math.exp(this.noise * this.normal() + this.drift * Math.sin(this.phase + this.secs / 100));
    const rate = speed * this.rateOf(candidate[0], clients);
    const latenciesMs = Array.from({ length: 3 }, (_, at) => ((800 + 200 * at) * clients) / rate);
    return { rate, latenciesMs };
  }

  async check(candidate, depth) {
    this.secs += depth === "full" ? 8 : 0.4;
    return { passes: this.passes(candidate[0], depth), summary: "made up", requests: 16, outputs: [] };
  }

  async memoryBytes() {}

  /** Loads and measures it. */
  async trial(settings, goal) {
    const trial = new Trial([settings], this, goal);
    this.loaded.push(keyOf(trial.candidate));
    await trial.runAtBest(0);
    return trial;
  }
}
