groups:
  - name: fleetpost-agent
    rules:
      - alert: FleetpostAgentHasNoLeader
        expr: absent(fleetpost_leader{job="fleetpost-agent"} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No agent leads on this cluster, so nothing is applied and no drift is mended.
      - alert: FleetpostCredentialNotRenewed
        expr: >-
          (fleetpost_credential_expiry_timestamp_seconds - time())
          / (fleetpost_credential_expiry_timestamp_seconds - fleetpost_credential_issued_timestamp_seconds) < 0.15
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent's hub credential is close to expiry. Replace it, or run fleetpost join again.
