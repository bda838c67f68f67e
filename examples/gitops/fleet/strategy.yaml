# Canaries first; after an approval, a quarter of the others at a time.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterStagedUpdateStrategy
metadata:
  name: canary-first
spec:
  stages:
    - name: canary
      labelSelector:
        matchLabels: {tier: canary}
      afterStageTasks:
        - type: Approval
    - name: rest
      labelSelector:
        matchExpressions:
          - {key: tier, operator: NotIn, values: [canary]}
      maxConcurrency: 25%
