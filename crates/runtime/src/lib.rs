//! Clients, discovery, watches, queues and probes shared by Fleetpost's hub and agent.

pub mod backoff;
pub mod cache;
pub mod client;
mod connections;
pub mod discovery;
pub mod leader;
pub mod parts;
pub mod process;
pub mod queue;
pub mod watch;
pub mod write;
