# One replica leads, and all serve the admission webhook.
replicaCount: 2

crds:
  # Turn off if something else installs ClusterProfile, which other fleet tools share.
  clusterProfile: true

rbac:
  # Lets the hub write the status of any hub object, which only reportBackStrategy's OriginalResource needs.
  mirrorStatus: true

image:
  # No image is published: build the Dockerfile, and name your repository here.
  repository: fleetpost
  # The chart's appVersion, if empty. It may end in @sha256:...
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

resources:
  requests: {cpu: 200m, memory: 256Mi}
  limits: {memory: 2Gi}

# "[::]" on an IPv6 cluster.
bindAddress: 0.0.0.0

monitoring:
  # A PodMonitor and a PrometheusRule, for the Prometheus Operator.
  enabled: false
  labels: {}

# As in a pod. RUST_LOG sets the log level, and HTTPS_PROXY and NO_PROXY a proxy.
env: []
affinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
serviceAccountAnnotations: {}
