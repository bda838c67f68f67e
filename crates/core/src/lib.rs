//! Fleetpost's decisions, as synchronous functions with no I/O. Time is always an argument.

pub mod admission;
pub mod digest;
pub mod fold;
pub mod known;
pub mod labels;
pub mod manifest;
pub mod member;
pub mod membership;
pub mod overrides;
pub mod pack;
pub mod part;
pub mod plan;
pub mod quantity;
pub mod render;
pub mod revision;
pub mod rollout;
pub mod salvage;
pub mod schedule;
pub mod select;
pub mod text;
pub mod unwrap;
pub mod validate;
pub mod windows;
pub mod yaml;
