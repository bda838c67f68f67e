//! Fleetpost's member agent.
