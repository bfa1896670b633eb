{{- $secrets := include "despina.secrets" . | fromYaml }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) }}
{{- /* `helm upgrade --reuse-values` ignores values.yaml, so a release may have no `rollout`. */}}
{{- $rollout := .Values.rollout | default (dict "maxSurge" "25%" "maxUnavailable" 0) }}
{{- if regexMatch "^0+%? 0+%?$" (printf "%v %v" $rollout.maxSurge $rollout.maxUnavailable) }}
{{- fail "With rollout.maxSurge and rollout.maxUnavailable both 0, no pod can be replaced. Set one of them to 1." }}
{{- end }}
{{- $image := required "Set image.repository to the image that you built from the Dockerfile." .Values.image.repository -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "despina.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxSurge: {{ $rollout.maxSurge }}, maxUnavailable: {{ $rollout.maxUnavailable }} }
  selector:
    matchLabels:
      {{- include "despina.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "despina.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "despina.name" . }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      # Models are code, and have no business with the cluster's API.
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySecs .Values.shutdown.exitTimeoutSecs 15 }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "despina.selector" . | nindent 14 }}
      containers:
        - name: despina
          image: {{ printf "%s:%s" $image (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [despina]
          args:
            {{- include "despina.args" . | nindent 12 }}
          env: {{ toJson .Values.env }}
          {{- with .Values.s3.secretName }}
          envFrom:
            - secretRef: { name: {{ quote . }} }
          {{- end }}
          ports:
            {{- range $name, $port := .Values.ports }}
            - { name: {{ $name }}, containerPort: {{ int $port }} }
            {{- end }}
          # The server is live before its models load, so no probe limits how long they take.
          startupProbe:
            httpGet: { path: /v2/health/live, port: http, scheme: {{ $scheme }} }
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
            {{- range $folder, $_ := $secrets }}
            - { name: secret-{{ $folder }}, mountPath: /etc/despina/{{ $folder }}, readOnly: true }
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: scratch
          emptyDir: {{ toJson .Values.scratch }}
        {{- range $folder, $secret := $secrets }}
        - name: secret-{{ $folder }}
          secret: { secretName: {{ quote $secret }} }
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
