//! Real local Kubernetes control planes for trying and testing Fleetpost.
