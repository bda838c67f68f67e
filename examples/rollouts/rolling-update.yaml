# One cluster at a time, each available for five seconds before the next.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: radio
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: radio}
  strategy:
    rollingUpdate:
      maxUnavailable: 1
    minReadySeconds: 5
    tolerate:
      silent: 10%
