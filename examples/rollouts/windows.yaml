# Clusters labelled region=eu change only on weeknights, Berlin time. The others change at any time.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: radio
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: radio}
  strategy:
    windows:
      - type: Allow
        days: [Monday, Tuesday, Wednesday, Thursday]
        start: "22:00"
        end: "04:00"
        timeZone: Europe/Berlin
        clusterSelector:
          matchLabels: {region: eu}
