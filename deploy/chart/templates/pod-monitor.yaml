{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "despina.metadata" . | nindent 2 }}
    {{- range $name, $value := .Values.podMonitor.labels }}
    {{ quote $name }}: {{ quote $value }}
    {{- end }}
spec:
  # The dashboard and the alert rules expect the job `despina`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "despina.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - { port: metrics, interval: 15s }
{{- end }}
