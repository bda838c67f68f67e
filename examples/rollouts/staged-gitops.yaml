# Every change of content starts its own run, and is rolled back if the canary fails.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterStagedUpdateStrategy
metadata:
  name: canary-first
spec:
  stages:
    - name: canary
      labelSelector:
        matchLabels: {kubernetes-fleet.io/member-name: member-1}
      afterStageTasks:
        - {type: TimedWait, waitTime: 5s}
    - name: rest
      labelSelector:
        matchExpressions:
          - {key: kubernetes-fleet.io/member-name, operator: NotIn, values: [member-1]}
      maxConcurrency: 50%
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: radio
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: radio}
  strategy:
    type: External
    stagedStrategyName: canary-first
    progressDeadlineSeconds: 30
    rollback: OnFailure
