/** Smaller files arrive too fast to be worth a line. */
export const LEAST_SHOWN_BYTES = 1_000_000;

export interface DownloadProgress extends Disposable {
  advanceTo(bytes: number): void;
}

/** Tells the user how fetching a model goes. */
export interface HubReport {
  info(message: string): void;
  warn(message: string): void;
  /** Disposing the result ends the download's line. */
  downloading(label: string, totalBytes: number): DownloadProgress;
}
