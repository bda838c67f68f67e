# The application that every example in this folder rolls out. Apply it first, then any one other file.
# They all name their placement "radio", so `kubectl delete -f` one before you try the next.
apiVersion: v1
kind: Namespace
metadata:
  name: radio
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourceEnvelope
metadata:
  name: player
  namespace: radio
data:
  deployment.yaml:
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: player
    spec:
      selector:
        matchLabels: {app: player}
      template:
        metadata:
          labels: {app: player}
        spec:
          containers:
            - name: player
              image: nginx:1.27
