# Each commit that changes the envelope starts a staged run of its own.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: shop
  annotations:
    # Deleting a placement empties the fleet, which a misplaced file should not do.
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  resourceSelectors:
    - {group: placement.kubernetes-fleet.io, version: v1beta1, kind: ClusterResourceEnvelope, name: shop}
  strategy:
    type: External
    stagedStrategyName: canary-first
    rollback: OnFailure
