apiVersion: v2
name: fleetpost-hub
description: The controllers, admission webhook and CRDs of a Fleetpost hub
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
