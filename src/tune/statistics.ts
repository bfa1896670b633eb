export function mean(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

/** The sum of the squared distances from the mean. */
export function squares(values: readonly number[]): number {
  const middle = mean(values);
  return values.reduce((sum, value) => sum + (value - middle) ** 2, 0);
}

export function standardError(values: readonly number[]): number {
  return Math.sqrt(squares(values) / (values.length - 1) / values.length);
}

/** Student's 95% interval for the mean, of four values or more. */
export function interval(values: readonly number[]): [low: number, high: number] {
  const degrees = values.length - 1;
  // The Cornish-Fisher series, with a last term that is rounded up.
  const t = 1.96 + 2.373 / degrees + 2.823 / degrees ** 2 + 3.3 / degrees ** 3;
  const reach = t * standardError(values);
  return [mean(values) - reach, mean(values) + reach];
}

/** By nearest rank, so the p99 of fewer than 100 values is their highest. */
export function percentile(sorted: Float64Array, percent: number): number {
  return sorted[Math.ceil((sorted.length * percent) / 100) - 1] ?? Number.POSITIVE_INFINITY;
}

export function clamp(value: number, least: number, most: number): number {
  return Math.max(least, Math.min(most, value));
}
