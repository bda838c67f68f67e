//! Fleetpost's resource types and CRD schemas.
