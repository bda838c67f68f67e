//! Fleetpost's decisions, as synchronous functions with no I/O. Time is always an argument.

pub mod digest;
pub mod part;
pub mod text;
pub mod unwrap;
