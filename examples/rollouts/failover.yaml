# One cluster, which is replaced once it has been silent for five minutes.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: radio
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: radio}
  policy:
    placementType: PickN
    numberOfClusters: 1
    failover:
      afterSeconds: 300
