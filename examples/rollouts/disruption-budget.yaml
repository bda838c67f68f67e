# A placement that may be evicted from a cluster only while another still serves it.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: radio
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: radio}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacementDisruptionBudget
metadata:
  name: radio
spec:
  minAvailable: 1
