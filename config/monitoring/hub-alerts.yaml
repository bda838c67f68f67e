groups:
  - name: fleetpost-hub
    rules:
      - alert: FleetpostHubHasNoLeader
        expr: absent(fleetpost_leader{job="fleetpost-hub"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No hub replica leads, so nothing is rolled out. Members keep what they have.
      - alert: FleetpostMemberSilent
        expr: fleetpost_member_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} is not heard from, or has not joined. See the conditions of its MemberCluster."
      - alert: FleetpostMostMembersSilent
        expr: avg by (job) (fleetpost_member_healthy) < 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most members are silent, which points to the hub's network or to their credentials.
      - alert: FleetpostPlacementStalled
        expr: fleetpost_placement_stalled == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The placement {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.name }} is stalled with {{ $labels.reason }}."
      - alert: FleetpostKeysFailing
        expr: sum by (job) (fleetpost_keys{state=~"failed|degraded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects cannot be applied, or have failed, on their members."
      - alert: FleetpostDriftNotMended
        expr: fleetpost_drifted_objects > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} objects were changed on members, and their apply strategy leaves them so."
      - alert: FleetpostHubBacklog
        expr: min_over_time(fleetpost_queue_depth{job="fleetpost-hub"}[10m]) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The hub does not keep up with its {{ $labels.queue }} queue."
      - alert: FleetpostHubErrors
        expr: >-
          sum by (job, queue) (rate(fleetpost_reconciles_total{job="fleetpost-hub", result="error"}[10m]))
          / sum by (job, queue) (rate(fleetpost_reconciles_total{job="fleetpost-hub"}[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most of the hub's work on {{ $labels.queue }} fails. Its log says why."
