# For `promtool test rules`. Each alert has a case that fires and a near one that must not.
rule_files: [../../deploy/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="despina", instance="gone"}', values: 1x17 0x2}
      - {series: 'up{job="despina", instance="restarting"}', values: 1x18 0x1}
      - {series: 'up{job="other", instance="gone"}', values: 0x20}

      - {series: 'nv_inference_request_success{job="despina", instance="a", model="broken"}', values: 0x20}
      - {series: 'nv_inference_request_failure{job="despina", instance="a", model="broken", reason="BACKEND"}', values: 0+60x20}
      - {series: 'nv_inference_request_success{job="despina", instance="a", model="fine"}', values: 0+1000x20}
      - {series: 'nv_inference_request_failure{job="despina", instance="a", model="fine", reason="BACKEND"}', values: 0+50x20}
      - {series: 'nv_inference_request_failure{job="despina", instance="a", model="fine", reason="CANCELED"}', values: 0+500x20}
      - {series: 'nv_inference_request_failure{job="despina", instance="a", model="fine", reason="REJECTED"}', values: 0+15x20}
      - {series: 'nv_inference_request_success{job="despina", instance="a", model="busy"}', values: 0+80x20}
      - {series: 'nv_inference_request_failure{job="despina", instance="a", model="busy", reason="REJECTED"}', values: 0+20x20}
      - {series: 'nv_inference_request_success{job="despina", instance="a", model="idle"}', values: 7x20}
      - {series: 'nv_inference_request_failure{job="despina", instance="a", model="idle", reason="BACKEND"}', values: 7x20}
      - {series: 'nv_inference_request_success{job="despina", instance="a", model="stuck"}', values: 7x20}

      - {series: 'nv_inference_queue_duration_us{job="despina", instance="a", model="busy"}', values: 0+48000000x20}
      - {series: 'nv_inference_queue_duration_us{job="despina", instance="a", model="fine"}', values: 0+490000000x20}
      - {series: 'nv_inference_queue_duration_us{job="despina", instance="a", model="idle"}', values: 9000000x20}

      - {series: 'nv_inference_pending_request_count{job="despina", instance="a", model="stuck"}', values: 3x20}
      - {series: 'nv_inference_pending_request_count{job="despina", instance="a", model="busy"}', values: 3x20}
      - {series: 'nv_inference_pending_request_count{job="despina", instance="a", model="idle"}', values: 0x20}

      - {series: 'despina_instance_restarts_total{job="despina", instance="a", model="broken"}', values: 0x17 1 2 3}
      - {series: 'despina_instance_restarts_total{job="despina", instance="a", model="fine"}', values: 5x17 6 7 7}

      - {series: 'despina_execution_age_seconds{job="despina", instance="a", model="stuck"}', values: 0+60x20}
      - {series: 'despina_execution_age_seconds{job="despina", instance="a", model="busy"}', values: 290x20}

      - {series: 'despina_gate_refused{job="despina", instance="a", model="broken"}', values: 1x20}
      - {series: 'despina_gate_refused{job="despina", instance="a", model="fine"}', values: 1x18 0x1}

      - {series: 'nv_cpu_memory_total_bytes{job="despina", instance="a"}', values: 100x20}
      - {series: 'nv_cpu_memory_used_bytes{job="despina", instance="a"}', values: 95x20}
      - {series: 'nv_cpu_memory_total_bytes{job="despina", instance="b"}', values: 100x20}
      - {series: 'nv_cpu_memory_used_bytes{job="despina", instance="b"}', values: 89x20}
    promql_expr_test:
      - expr: count by (alertname, model, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DespinaDown", instance="gone"}', value: 1}
          - {labels: '{alertname="DespinaRequestsFailing", model="broken"}', value: 1}
          - {labels: '{alertname="DespinaRequestsRejected", model="busy"}', value: 1}
          - {labels: '{alertname="DespinaQueueSlow", model="busy"}', value: 1}
          - {labels: '{alertname="DespinaModelStalled", instance="a", model="stuck"}', value: 1}
          - {labels: '{alertname="DespinaExecutionHung", instance="a", model="stuck"}', value: 1}
          - {labels: '{alertname="DespinaInstancesCrashing", instance="a", model="broken"}', value: 1}
          - {labels: '{alertname="DespinaUpdateRefused", instance="a", model="broken"}', value: 1}
          - {labels: '{alertname="DespinaMemoryLow", instance="a"}', value: 1}
    alert_rule_test:
      - alertname: DespinaQueueSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: busy}
            exp_annotations:
              summary: Requests to busy wait 600ms on average.
              description: The model cannot keep up. Add instances or replicas, or turn on dynamic batching.
