/** Records what has been acquired, what each thing needs, and every breach of the ownership rules. */
export class Ledger {
  /** Collected and not thrown, because the code under test might swallow an exception. */
  breaches = [];
  held = new Set();

  expect(rule, breach) {
    if (!rule) this.breaches.push(breach);
  }

  /** `needs` are earlier results, which must be held for as long as this one is. */
  acquire(label, needs = []) {
    const item = { label, needs: needs.filter(Boolean), release: () => this.#release(item) };
    for (const need of item.needs) this.expect(this.held.has(need), `${label} came after ${need.label} went`);
    this.held.add(item);
    return item;
  }

  /** Follows a disposable of the code under test. */
  follow(label, resource) {
    const item = this.acquire(label);
    const dispose = resource[Symbol.dispose].bind(resource);
    resource[Symbol.dispose] = () => {
      item.release();
      dispose();
    };
    return item;
  }

  #release(item) {
    this.expect(this.held.delete(item), `${item.label} was released twice`);
    for (const user of this.held)
      this.expect(!user.needs.includes(item), `${item.label} went before ${user.label}`);
  }
}
