# The application reaches a cluster only once its PriorityClass is there, and leaves before it.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourceEnvelope
metadata:
  name: radio-base
data:
  priority.yaml:
    apiVersion: scheduling.k8s.io/v1
    kind: PriorityClass
    metadata:
      name: radio
    value: 1000
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: radio-base
spec:
  resourceSelectors:
    - {group: placement.kubernetes-fleet.io, version: v1, kind: ClusterResourceEnvelope, name: radio-base}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: radio
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: radio}
  dependsOn:
    - name: radio-base
