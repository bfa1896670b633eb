/** Lets every promise that can go on do so. */
export const settle = () => new Promise(setImmediate);

/** What disks and processes have yet to do. Nothing of it happens until the test says so, in any order. */
export class Chores {
  pending = [];

  /** Returns the function that withdraws it. */
  post(label, run) {
    const chore = { label, run };
    this.pending.push(chore);
    return () => this.#withdraw(chore);
  }

  wait(label) {
    return new Promise((resolve) => this.post(label, resolve));
  }

  /** Any number picks one. */
  runOne(pick) {
    const chore = this.pending[pick % this.pending.length];
    if (!chore) return;
    this.#withdraw(chore);
    chore.run();
  }

  /** Also those that follow, but none whose label matches `except`. */
  async runAll(except) {
    for (;;) {
      await settle();
      const index = this.pending.findIndex(({ label }) => !except?.test(label));
      if (index < 0) return;
      this.runOne(index);
    }
  }

  #withdraw(chore) {
    this.pending = this.pending.filter((each) => each !== chore);
  }
}
