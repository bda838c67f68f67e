//! Real Kubernetes control planes on loopback, for the demo, the tests and the benchmarks.
//!
//! A [`Fleet`] is a hub and its members. Each is a [`ControlPlane`] of three processes, which end with the
//! process that owns the fleet, however that one ends.

pub mod audit;
pub mod binaries;
pub mod conditions;
mod control_plane;
mod credentials;
mod fleet;
mod node;
mod port;
mod process;
mod rest;
pub mod supervisor;
mod wait;

pub use control_plane::ControlPlane;
pub use fleet::{Fleet, Member, Options, Service};
pub use port::Port;
pub use process::Process;
pub use rest::{Refusal, Reply, Rest, client, http_get};
pub use wait::until;
