// A path names a place in a configuration: `input[0].dims[1]`, `parameters["key"].string_value`.

export function fieldPath(parent: string, field: string): string {
  return parent === "" ? field : `${parent}.${field}`;
}

export function keyPath(map: string, key: string): string {
  return `${map}[${JSON.stringify(key)}]`;
}

/** What is recorded for the path, or else for the nearest place that holds it. */
export function nearest<T>(byPath: ReadonlyMap<string, T>, path: string): T | undefined {
  for (let end = path.length; end > 0; end--) {
    if (end < path.length && path[end] !== "." && path[end] !== "[") continue;
    const found = byPath.get(path.slice(0, end));
    if (found !== undefined) return found;
  }
  return undefined;
}
