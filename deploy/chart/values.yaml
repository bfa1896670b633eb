image:
  # Required. Build the image from the Dockerfile, and push it where your cluster can pull it.
  repository: ""
  # The chart's appVersion unless set.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

models:
  # Required. An s3://, gs:// or as:// address, or a folder in the image or in one of `volumes`.
  repository: ""
  # With `explicit`, a load request reaches one replica only: name the models in `extraArgs` instead.
  controlMode: poll
  pollSecs: 15

# Further flags of the server. They come last, so they win.
extraArgs: []

s3:
  # A Secret whose entries become variables: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and so on.
  # It serves the other stores too, as with AZURE_STORAGE_KEY.
  # Leave it empty to use the service account's role.
  secretName: ""

# Secrets with an entry `keys`, which holds one key on each line. Changes take effect without a restart.
keys:
  inferenceSecretName: ""
  adminSecretName: ""

tls:
  # A Secret of the type kubernetes.io/tls, for both HTTP and gRPC.
  secretName: ""

# The pod's grace period is the sum of these two and 15 s for the models' teardown.
shutdown:
  # How long a stopping pod still serves. Half of it must be enough for your balancers to drop the pod.
  delaySecs: 10
  # How long accepted requests and open sequences may then take.
  exitTimeoutSecs: 30

# Not used with autoscaling.
replicas: 3

# How an upgrade replaces pods, each as a count or a percentage. A surge needs room for more pods: on a cluster
# with no spare GPU it waits for ever, so set maxSurge to 0 and maxUnavailable to 1 there.
rollout:
  maxSurge: 25%
  maxUnavailable: 0

autoscaling:
  # Needs prometheus-adapter, with the rule in deploy/prometheus-adapter-values.yaml.
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # The mean wait of a request. It includes the batcher's delay, so keep it above max_queue_delay_microseconds.
  queueTimeMs: 50
  # Of the CPU request. Queues are empty until pods are nearly full, so by queue time alone the autoscaler
  # would keep removing pods that are needed. 0 turns this off.
  cpuPercent: 70

disruptionBudget:
  enabled: true
  maxUnavailable: 1

ports:
  http: 8000
  grpc: 8001
  metrics: 8002

service:
  type: ClusterIP
  # ClientIP keeps a client on one pod, which sequences need.
  sessionAffinity: None
  annotations: {}

podMonitor:
  # Needs the Prometheus operator.
  enabled: false
  labels: {}

serviceAccount:
  annotations: {}

resources:
  requests: { cpu: "1", memory: 1Gi }
  limits: { memory: 2Gi }

# /tmp, the only writable folder. It holds copies of buckets' models and of ONNX and TorchScript weights, twice over
# during an update. A pod that passes the limit is evicted.
scratch:
  sizeLimit: 10Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  seccompProfile: { type: RuntimeDefault }

# As in a pod or its container.
runtimeClassName: ""
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
# Azure's workload identity needs azure.workload.identity/use: "true".
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
