# Cluster-scoped objects go in a ClusterResourceEnvelope. They take effect on the members, never on the hub.
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterResourceEnvelope
metadata:
  name: shop-access
data:
  viewer-role.yaml:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: shop-viewer
    rules:
      - apiGroups: [""]
        resources: [pods, services]
        verbs: [get, list, watch]
