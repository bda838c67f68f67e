{{ include "fleetpost.account" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "fleetpost.clusterMetadata" . | nindent 2 }}
rules:
  # A placement may select any kind.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch]
  {{- if .Values.rbac.mirrorStatus }}
  - apiGroups: ["*"]
    resources: ["*/status"]
    verbs: [update, patch]
  {{- end }}
  - apiGroups: [placement.kubernetes-fleet.io, cluster.kubernetes-fleet.io, fleetpost.dev]
    resources: ["*/status"]
    verbs: [update, patch]
  # Finalizers, labels and owner references.
  - apiGroups: [placement.kubernetes-fleet.io, cluster.kubernetes-fleet.io]
    resources: [clusterresourceplacements, resourceplacements, memberclusters, "*/finalizers"]
    verbs: [update, patch]
  - apiGroups: [placement.kubernetes-fleet.io]
    resources:
      - clusterresourcesnapshots
      - resourcesnapshots
      - clusterresourceplacementstatuses
      - clusterstagedupdateruns
      - stagedupdateruns
      - clusterapprovalrequests
      - approvalrequests
    verbs: [create, update, patch, delete]
  - apiGroups: [fleetpost.dev]
    resources: [deliveries, memberreports]
    verbs: [create, update, patch, delete]
  # Each member's namespace and rights. Without escalate or bind, the hub can grant only what it holds.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [agent]
    verbs: [update, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [fleetpost-webhook]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "fleetpost.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetpost-hub]
    verbs: [update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [fleetpost-webhook]
    verbs: [update]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [clusterprofiles, clusterprofiles/status]
    verbs: [create, update, patch, delete]
