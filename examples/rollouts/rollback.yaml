# A revision that is not available on a cluster within 30 seconds is taken back.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: radio
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: radio}
  strategy:
    progressDeadlineSeconds: 30
    rollback: OnFailure
