# For Flux on the hub, with the GitRepository that `flux bootstrap` makes.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: fleet
  namespace: flux-system
spec:
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./fleet
  interval: 10m
  retryInterval: 1m
  prune: true
  # Checks the health of every placement and envelope, by their Ready, Reconciling and Stalled conditions.
  wait: true
  timeout: 5m
