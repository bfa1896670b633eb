apiVersion: v1
kind: Service
metadata:
  {{- include "despina.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector:
    {{- include "despina.selector" . | nindent 4 }}
  # Metrics need no key, so they stay off a Service that may be public. Scrape the pods.
  ports:
    - name: http
      port: {{ int .Values.ports.http }}
      targetPort: http
      appProtocol: {{ if .Values.tls.secretName }}https{{ else }}http{{ end }}
    - name: grpc
      port: {{ int .Values.ports.grpc }}
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secretName }}https{{ else }}kubernetes.io/h2c{{ end }}
