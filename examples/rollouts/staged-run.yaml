# One run: member-1 first, then an approval, then the rest.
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
        - type: Approval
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
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterStagedUpdateRun
metadata:
  name: radio-first
spec:
  placementName: radio
  stagedRolloutStrategyName: canary-first
  state: Run
