// What the traffic API answers, with its field names. The console imports these types, so this file imports nothing.

export interface TrafficReport {
  readonly name: string;
  /** As `despina.traffic` is written. Null is none. */
  readonly configured: string | null;
  readonly override: string | null;
  readonly override_survives_restart: boolean;
  readonly sticky_header: string | null;
  readonly versions: readonly { readonly version: string; readonly percent: number }[];
  readonly shadow: ShadowReport | null;
}

export interface ShadowReport {
  readonly version: string;
  /** Why it gets no copies. */
  readonly reason?: string | undefined;
  readonly requests: Readonly<Record<"same" | "different" | "failed" | "shed" | "uncompared", number>>;
  readonly shortfall?: string | undefined;
  readonly differences: readonly {
    readonly what: string;
    readonly count: number;
    readonly time: string;
    readonly live_version: string;
    readonly request_id?: string | undefined;
  }[];
}
