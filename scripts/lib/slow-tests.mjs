/** `npm run test:slow` runs these, and `npm test` only those that are named. They start many servers, or wait. */
export const SLOW_TESTS = [
  "tests/acceptance/test_flow_control.py",
  "tests/acceptance/test_limits.py",
  "tests/acceptance/test_mishaps.py",
  "tests/acceptance/test_teardown.py",
  "tests/compat/test_check.py",
  "tests/faults",
  "tests/on_demand/test_gate_recording.py",
  "tests/recording",
  "tests/serve/test_cache_command.py",
  "tests/serve/test_diff.py",
  "tests/serve/test_hub_access.py",
  "tests/serve/test_hub_cache.py",
  "tests/serve/test_hub_gguf.py",
  "tests/serve/test_hub_images.py",
  "tests/serve/test_hub_pipelines.py",
  "tests/tune",
];
