//! Fleetpost's resource types, CRD schemas and well-known names.
//!
//! A kind that comes as a cluster-scoped and a namespaced twin is one Rust type; `metadata.namespace` tells them apart.
//! Doc comments on fields become the descriptions that `kubectl explain` prints.

#[macro_use]
mod macros;

pub mod apply;
pub mod condition;
pub mod crd;
pub mod delivery;
pub mod discovery;
pub mod envelope;
pub mod eviction;
pub mod health_rule;
pub mod kinds;
pub mod member;
pub mod names;
pub mod overrides;
pub mod part;
pub mod placement;
pub mod placement_status;
pub mod policy;
pub mod profile;
pub mod reference;
mod schema;
pub mod snapshot;
pub mod staged;

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, MicroTime, ObjectMeta, Time};
pub use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
