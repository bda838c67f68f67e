# Generated from config/charts/fleetpost-agent by `make agent-manifests`. Do not edit.
---
# Source: fleetpost-agent/templates/workload.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  namespace: fleet-system
  name: fleetpost-agent
  labels:
    app.kubernetes.io/name: fleetpost-agent
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fleetpost-agent
---
# Source: fleetpost-agent/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: fleet-system
  name: fleetpost-agent
  labels:
    app.kubernetes.io/name: fleetpost-agent
---
# Source: fleetpost-agent/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetpost-agent
  labels:
    app.kubernetes.io/name: fleetpost-agent
rules:
  # The cluster's identity and properties, and the kinds that it serves.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups:
    - '*'
    resources:
    - '*'
    verbs:
    - '*'
  - nonResourceURLs:
    - '*'
    verbs:
    - '*'
---
# Source: fleetpost-agent/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetpost-agent
  labels:
    app.kubernetes.io/name: fleetpost-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetpost-agent}
subjects:
  - {kind: ServiceAccount, namespace: fleet-system, name: fleetpost-agent}
---
# Source: fleetpost-agent/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: fleet-system
  name: fleetpost-agent
  labels:
    app.kubernetes.io/name: fleetpost-agent
rules:
  # The inventory and the hub credential.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]

---
# Source: fleetpost-agent/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: fleet-system
  name: fleetpost-agent
  labels:
    app.kubernetes.io/name: fleetpost-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetpost-agent}
subjects:
  - {kind: ServiceAccount, namespace: fleet-system, name: fleetpost-agent}
---
# Source: fleetpost-agent/templates/workload.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: fleet-system
  name: fleetpost-agent
  labels:
    app.kubernetes.io/name: fleetpost-agent
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: fleetpost-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fleetpost-agent
    spec:
      serviceAccountName: fleetpost-agent
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fleetpost-agent
      containers:
        - name: agent
          args:
            - agent
            - "--listen=0.0.0.0:8080"
          ports:
            - {name: metrics, containerPort: 8080}
          image: "fleetpost:0.1.0"
          imagePullPolicy: IfNotPresent
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"50m","memory":"64Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
