# Values for the prometheus-adapter chart. They give the autoscaler each pod's mean queue time in the last minute.
# The scraped series need the labels `namespace` and `pod`.
rules:
  custom:
    - seriesQuery: nv_inference_queue_duration_us{namespace!="",pod!=""}
      name:
        as: despina_queue_time_ms
      resources:
        overrides:
          namespace: { resource: namespace }
          pod: { resource: pod }
      # The floor makes an idle pod report 0 and not NaN.
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(nv_inference_queue_duration_us{<<.LabelMatchers>>}[1m])) / 1000
        / clamp_min(sum by (<<.GroupBy>>) (rate(nv_inference_request_success{<<.LabelMatchers>>}[1m])), 0.001)
