import type { Family } from "./page.ts";

const family =
  <Kind extends Family["kind"]>(kind: Kind) =>
  (name: string, help: string): Family & { readonly kind: Kind } => ({ name, kind, help });

export const counter = family("counter");
export const gauge = family("gauge");
export const histogram = family("histogram");
const summary = family("summary");

/** All that the server itself exports. The names that start with `nv_` are Triton's. */
export const FAMILIES = {
  successes: counter("nv_inference_request_success", "Requests that succeeded"),
  failures: counter("nv_inference_request_failure", "Requests that failed, by reason"),
  inferences: counter("nv_inference_count", "Batch rows of the requests that succeeded, without cache hits"),
  executions: counter("nv_inference_exec_count", "Batches that the model ran"),
  pending: gauge("nv_inference_pending_request_count", "Requests that wait for an instance"),
  loadTime: gauge("nv_model_load_duration_secs", "Seconds that the latest load took"),

  requestTotal: counter("nv_inference_request_duration_us", "Microseconds from admission to success"),
  queueTotal: counter("nv_inference_queue_duration_us", "Microseconds that requests waited"),
  inputTotal: counter("nv_inference_compute_input_duration_us", "Microseconds spent on inputs"),
  inferTotal: counter("nv_inference_compute_infer_duration_us", "Microseconds spent in the model"),
  outputTotal: counter("nv_inference_compute_output_duration_us", "Microseconds spent on outputs"),
  requestSummary: summary("nv_inference_request_summary_us", "Microseconds from admission to success"),
  queueSummary: summary("nv_inference_queue_summary_us", "Microseconds that a request waited"),
  inputSummary: summary("nv_inference_compute_input_summary_us", "Microseconds spent on a request's inputs"),
  inferSummary: summary("nv_inference_compute_infer_summary_us", "Microseconds of a request in the model"),
  outputSummary: summary(
    "nv_inference_compute_output_summary_us",
    "Microseconds spent on a request's outputs",
  ),
  firstResponse: histogram(
    "nv_inference_first_response_histogram_ms",
    "Milliseconds until the first response",
  ),

  cacheHits: counter("nv_cache_num_hits_per_model", "Requests answered from the cache"),
  cacheMisses: counter("nv_cache_num_misses_per_model", "Requests that the cache could not answer"),
  cacheHitTotal: counter("nv_cache_hit_duration_per_model", "Microseconds spent in the cache on hits"),
  cacheMissTotal: counter("nv_cache_miss_duration_per_model", "Microseconds spent in the cache on misses"),
  cacheHitSummary: summary("nv_cache_hit_summary_per_model", "Microseconds spent in the cache on a hit"),
  cacheMissSummary: summary("nv_cache_miss_summary_per_model", "Microseconds spent in the cache on a miss"),

  cpuUtilization: gauge("nv_cpu_utilization", "Busy share of the machine's cores between scrapes, 0 to 1"),
  memoryTotal: gauge("nv_cpu_memory_total_bytes", "Memory of the machine"),
  memoryUsed: gauge("nv_cpu_memory_used_bytes", "Memory of the machine that is in use"),

  restarts: counter("despina_instance_restarts_total", "Instances started in place of one that died"),
  gateRefusals: counter("despina_gate_refusals_total", "Loads that the model's gate refused"),
  gateRefused: gauge("despina_gate_refused", "1 from a refusal by the gate until a load succeeds"),
  batchesClosed: counter(
    "despina_batches_closed_total",
    "Dynamic batches, by why they took no more requests",
  ),
  paddedElements: counter("despina_padded_elements_total", "Elements of padded inputs: data, or padding"),
  instances: gauge("despina_model_instances", "Live instances of the model"),
  executionAge: gauge(
    "despina_execution_age_seconds",
    "Age of the oldest running execution, less its pauses",
  ),
  modelMemory: gauge("despina_model_memory_bytes", "Resident memory of the model's instances"),
} as const;
