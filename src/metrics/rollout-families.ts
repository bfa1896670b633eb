import { counter, gauge } from "./families.ts";

/** Of the models that have a split or a shadow. */
export const ROLLOUT_FAMILIES = {
  share: gauge("despina_traffic_share", "The version's share of the requests that name none, 0 to 1"),
  overridden: gauge(
    "despina_traffic_overridden",
    "1 while a split from the API overrides the configuration's",
  ),
  shadowRequests: counter("despina_shadow_requests_total", "Live requests, by what came of their copy"),
} as const;
