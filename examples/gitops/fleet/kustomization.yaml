# Everything that Flux or Argo CD applies to the hub.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - strategy.yaml
  - shop/envelope.yaml
  - shop/placement.yaml
