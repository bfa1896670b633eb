# Set `image` to the one that you built from the Dockerfile. An InferenceService picks it with `runtime: despina`.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: despina
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v2, grpc-v2]
  # Not selected automatically, so that applying this file moves no model away from another runtime.
  supportedModelFormats:
    - { name: triton, version: "2", autoSelect: false }
    - { name: onnx, version: "1", autoSelect: false }
  containers:
    - name: kserve-container
      image: despina:set-this
      args:
        - tritonserver
        - --model-store=/mnt/models
        - --grpc-port=9000
        - --http-port=8080
        - --allow-grpc=true
        - --allow-http=true
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 2
        timeoutSeconds: 6
      resources:
        requests: { cpu: "1", memory: 1Gi }
        limits: { memory: 2Gi }
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }
