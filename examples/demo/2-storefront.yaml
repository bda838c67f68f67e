# Namespaced objects go in a ResourceEnvelope, and take its namespace.
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ResourceEnvelope
metadata:
  name: storefront
  namespace: shop
data:
  settings.yaml:
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: storefront
    data:
      GREETING: Welcome
  deployment.yaml:
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: storefront
    spec:
      replicas: 2
      selector:
        matchLabels: {app: storefront}
      template:
        metadata:
          labels: {app: storefront}
        spec:
          containers:
            - name: web
              image: nginx:1.29
              envFrom:
                - configMapRef: {name: storefront}
  service.yaml:
    apiVersion: v1
    kind: Service
    metadata:
      name: storefront
    spec:
      selector: {app: storefront}
      ports:
        - port: 80
