# Deployment or DaemonSet. Either way one pod leads and the rest stand by.
kind: Deployment
replicaCount: 1

# Not needed after `fleetpost join`, which stores the name beside the credential.
clusterName: ""
# More arguments for `fleetpost agent`, such as --hub-kubeconfig.
args: []

rbac:
  # What placements may do on this cluster.
  rules:
    - {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
    - {nonResourceURLs: ["*"], verbs: ["*"]}

image:
  # No image is published: build the Dockerfile, and name your repository here.
  repository: fleetpost
  # The chart's appVersion, if empty. It may end in @sha256:...
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 1Gi}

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
