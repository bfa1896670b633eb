export interface RecordOptions {
  readonly file: string;
  /** Requests a second, for each model. */
  readonly rate: number;
  readonly maxBytes: number;
  /** Empty for all. */
  readonly models: readonly string[];
}
