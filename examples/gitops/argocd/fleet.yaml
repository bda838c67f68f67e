# For Argo CD on the hub, with the health checks of config/gitops/argocd.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: fleet
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/fleet.git
    targetRevision: main
    path: fleet
  destination:
    server: https://kubernetes.default.svc
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      # A large envelope does not fit in the annotation that a client-side apply adds.
      - ServerSideApply=true
