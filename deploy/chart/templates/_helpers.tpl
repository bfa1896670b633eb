{{- define "despina.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ printf "%s-%s" .Release.Name .Chart.Name }}
{{- end -}}
{{- end }}

{{- define "despina.selector" -}}
app.kubernetes.io/name: despina
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "despina.metadata" -}}
name: {{ include "despina.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "despina.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The Secrets that are mounted, by their folder under /etc/despina. */}}
{{- define "despina.secrets" -}}
{{- with .Values.keys.inferenceSecretName }}
inference: {{ quote . }}
{{- end }}
{{- with .Values.keys.adminSecretName }}
admin: {{ quote . }}
{{- end }}
{{- with .Values.tls.secretName }}
tls: {{ quote . }}
{{- end }}
{{- end }}

{{- define "despina.args" -}}
{{- $repository := required "Set models.repository to an s3://, gs:// or as:// address or a folder." .Values.models.repository -}}
- {{ printf "--model-repository=%s" $repository | quote }}
- --model-control-mode={{ .Values.models.controlMode }}
{{- if eq .Values.models.controlMode "poll" }}
- --repository-poll-secs={{ int .Values.models.pollSecs }}
{{- end }}
{{- /* Replicas share their models, so one broken upload would make all of them unready at once. */}}
- --strict-readiness=false
{{- range $name, $port := .Values.ports }}
- --{{ $name }}-port={{ int $port }}
{{- end }}
- --shutdown-delay-secs={{ int .Values.shutdown.delaySecs }}
- --exit-timeout-secs={{ int .Values.shutdown.exitTimeoutSecs }}
{{- if .Values.keys.inferenceSecretName }}
- --api-key-file=/etc/despina/inference/keys
{{- end }}
{{- if .Values.keys.adminSecretName }}
- --admin-key-file=/etc/despina/admin/keys
{{- end }}
{{- if .Values.tls.secretName }}
- --grpc-use-ssl=true
{{- range list "http" "grpc" }}
- --{{ . }}-server-cert=/etc/despina/tls/tls.crt
- --{{ . }}-server-key=/etc/despina/tls/tls.key
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
{{- if regexMatch "^--(shutdown-delay-secs|exit-timeout-secs|(http|grpc|metrics)-port)(=|$)" . }}
{{- fail (printf "extraArgs has %s, which the pod must know too. Set it under shutdown or ports." .) }}
{{- end }}
- {{ quote . }}
{{- end }}
{{- end }}
