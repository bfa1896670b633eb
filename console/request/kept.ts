// What users put into forms. It outlasts the form, which goes when the server restarts or another page is shown.
// It is in the tab's session storage too, for a reload, under items of its own: no key is ever in them.

const PREFIX = "despina.form.";
/** For all forms together. Browsers allow about five million, and the keys must always find room. */
const MOST_CHARACTERS = 2_000_000;

/** Also holds what the storage cannot: files, and very long texts. */
const held = new Map<string, unknown>();

function itemOf(model: string, field: string): string {
  return PREFIX + JSON.stringify([location.pathname, model, field]);
}

export function kept<T>(model: string, field: string): T | undefined {
  const item = itemOf(model, field);
  if (!held.has(item)) held.set(item, JSON.parse(sessionStorage.getItem(item) ?? "null") ?? undefined);
  return held.get(item) as T | undefined;
}

/** `instead` is what a reload finds if the storage has no room for the value. Undefined forgets. */
export function keep<T>(model: string, field: string, value: T | undefined, instead?: T): void {
  held.set(itemOf(model, field), value);
  store(model, field, value, instead);
}

/** For a reload alone. */
export function store<T>(model: string, field: string, value: T | undefined, instead?: T): void {
  const item = itemOf(model, field);
  sessionStorage.removeItem(item);
  if (value === undefined) return;
  const used = Object.entries<string>({ ...sessionStorage }).reduce((sum, [, text]) => sum + text.length, 0);
  const text = JSON.stringify(value, (_, each) => (each instanceof Blob ? undefined : each));
  sessionStorage.setItem(
    item,
    used + text.length <= MOST_CHARACTERS ? text : JSON.stringify(instead ?? null),
  );
}
