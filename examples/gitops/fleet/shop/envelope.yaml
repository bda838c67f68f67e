# The Namespace is inside the envelope, so the hub has none that a prune could delete.
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterResourceEnvelope
metadata:
  name: shop
spec:
  allowNamespaced: true
  manifests:
    namespace.yaml:
      data:
        apiVersion: v1
        kind: Namespace
        metadata:
          name: shop
    deployment.yaml:
      data:
        apiVersion: apps/v1
        kind: Deployment
        metadata:
          name: storefront
          namespace: shop
        spec:
          selector:
            matchLabels: {app: storefront}
          template:
            metadata:
              labels: {app: storefront}
            spec:
              containers:
                - name: web
                  image: nginx:1.29
