# Prometheus alert rules for Despina. They expect its scrape job to be named `despina`.
# docs/operations/observability.md says how to load them.
groups:
  - name: despina
    rules:
      - alert: DespinaDown
        expr: up{job="despina"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          description: Check that the server runs, and that its metrics port can be reached.

      # Requests that their clients cancelled are no fault of the server.
      - alert: DespinaRequestsFailing
        expr: |
          sum by (model) (rate(nv_inference_request_failure{job="despina", reason=~"BACKEND|OTHER"}[5m]))
          / (
            sum by (model) (rate(nv_inference_request_success{job="despina"}[5m]))
            + sum by (model) (rate(nv_inference_request_failure{job="despina", reason=~"BACKEND|OTHER"}[5m]))
          ) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.model }} fail."
          description: The model returns errors or crashes. Its clients get the cause, and so do its traces.

      - alert: DespinaRequestsRejected
        expr: |
          sum by (model) (rate(nv_inference_request_failure{job="despina", reason="REJECTED"}[5m]))
          / (
            sum by (model) (rate(nv_inference_request_success{job="despina"}[5m]))
            + sum by (model) (rate(nv_inference_request_failure{job="despina"}[5m]))
          ) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.model }} are turned away."
          description: Its queue is full, or requests time out in it. Add instances or replicas.

      - alert: DespinaQueueSlow
        expr: |
          sum by (model) (rate(nv_inference_queue_duration_us{job="despina"}[5m])) / 1e6
          / sum by (model) (rate(nv_inference_request_success{job="despina"}[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests to {{ $labels.model }} wait {{ $value | humanizeDuration }} on average."
          description: The model cannot keep up. Add instances or replicas, or turn on dynamic batching.

      - alert: DespinaModelStalled
        expr: |
          min_over_time(nv_inference_pending_request_count{job="despina"}[5m]) > 0
          and increase(nv_inference_request_success{job="despina"}[5m]) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Requests wait for {{ $labels.model }} on {{ $labels.instance }}, and none succeeds."
          description: An instance may hang in execute, or fail to start again. Read the log, and reload the model.

      - alert: DespinaExecutionHung
        expr: despina_execution_age_seconds{job="despina"} > 300
        labels: { severity: warning }
        annotations:
          summary: "An execution of {{ $labels.model }} on {{ $labels.instance }} has lasted {{ $value | humanizeDuration }}."
          description: The log says where it stands. Set despina.execute_timeout_secs to have such a worker replaced.

      - alert: DespinaInstancesCrashing
        expr: increase(despina_instance_restarts_total{job="despina"}[15m]) > 2.5
        labels: { severity: warning }
        annotations:
          summary: "Instances of {{ $labels.model }} on {{ $labels.instance }} keep dying."
          description: The log has the signal or exit status of each. SIGKILL usually means too little memory.

      # Not the counter: a refusal at the start is counted before the first scrape, so it shows no increase.
      - alert: DespinaUpdateRefused
        expr: despina_gate_refused{job="despina"} > 0
        labels: { severity: warning }
        annotations:
          summary: "The gate of {{ $labels.model }} on {{ $labels.instance }} has refused an update."
          description: The repository index says why. Take the update back, mend it, or set despina.gate.accept.

      - alert: DespinaMemoryLow
        expr: nv_cpu_memory_used_bytes{job="despina"} / nv_cpu_memory_total_bytes{job="despina"} > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the memory of {{ $labels.instance }} is in use."
          description: despina_model_memory_bytes shows which models hold it.
