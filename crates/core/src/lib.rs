//! Fleetpost's decisions, as synchronous functions with no I/O.
