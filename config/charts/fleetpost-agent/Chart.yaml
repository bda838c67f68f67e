apiVersion: v2
name: fleetpost-agent
description: The agent that makes a cluster a member of a Fleetpost fleet
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
