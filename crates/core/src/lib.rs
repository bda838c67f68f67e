//! Fleetpost's decisions, as synchronous functions with no I/O. Time is always an argument.

pub mod admission;
pub mod digest;
pub mod labels;
pub mod manifest;
pub mod overrides;
pub mod part;
pub mod quantity;
pub mod schedule;
pub mod text;
pub mod unwrap;
pub mod windows;
