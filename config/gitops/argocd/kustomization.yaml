# Teaches an Argo CD installation the health of placements and envelopes. List this folder under `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    options:
      disableNameSuffixHash: true
    files:
      - resource.customizations.health.placement.kubernetes-fleet.io_ClusterResourcePlacement=health.lua
      - resource.customizations.health.placement.kubernetes-fleet.io_ResourcePlacement=health.lua
      - resource.customizations.health.placement.kubernetes-fleet.io_ClusterResourceEnvelope=health.lua
      - resource.customizations.health.placement.kubernetes-fleet.io_ResourceEnvelope=health.lua
