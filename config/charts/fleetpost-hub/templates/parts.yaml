apiVersion: v1
kind: Namespace
metadata:
  name: fleet-parts
  annotations:
    # It holds the content of every revision.
    helm.sh/resource-policy: keep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: fleet-parts
  {{- include "fleetpost.clusterMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: fleet-parts
  {{- include "fleetpost.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetpost-hub}
subjects:
  - {kind: ServiceAccount, namespace: fleet-system, name: fleetpost-hub}
