//! What the hub admits. Each check returns its faults, worded for the object's author.

pub mod authority;
mod envelopes;
mod limits;
mod members;
mod openapi;
mod overrides;
mod placements;
mod policy;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use fleetpost_api::placement::ResourceSelector;
use fleetpost_api::reference::ResourceId;

pub use self::envelopes::{KeyFault, envelope, envelope_faults};
pub use self::limits::Limits;
pub use self::members::{budget, eviction, member_cluster};
pub use self::openapi::{OpenApi, is_base64};
pub use self::overrides::{override_among, override_misses, override_spec};
pub use self::placements::{dependency_cycle, placement, placement_edit, selector_scopes};
use crate::text::clip;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Each of them refuses the object.
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
}

/// A group, a version and a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
pub struct Type {
    #[serde(default)]
    pub group: String,
    pub version: String,
    pub kind: String,
}

/// What the hub says of the types that an object mentions. One that it does not serve is absent.
pub type Served = BTreeMap<Type, ServedType>;

#[derive(Clone, Debug)]
pub struct ServedType {
    pub plural: String,
    pub namespaced: bool,
    /// The document of its API version.
    pub openapi: Option<Arc<OpenApi>>,
}

impl From<&ResourceId> for Type {
    fn from(id: &ResourceId) -> Self {
        Self { group: id.group.clone(), version: id.version.clone(), kind: id.kind.clone() }
    }
}

impl From<&ResourceSelector> for Type {
    fn from(selector: &ResourceSelector) -> Self {
        Self { group: selector.group.clone(), version: selector.version.clone(), kind: selector.kind.clone() }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let api_version = kube_core::GroupVersion::gv(&self.group, &self.version).api_version();
        write!(f, "{} in {}", clip(&self.kind, 100), clip(&api_version, 300))
    }
}

impl From<Vec<String>> for Verdict {
    fn from(faults: Vec<String>) -> Self {
        Self { faults, warnings: Vec::new() }
    }
}

/// Collects faults, each under the path of its field.
#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn add(&mut self, path: impl Display, message: impl Display) {
        self.0.push(format!("{path}: {message}"));
    }

    fn refuse_if(&mut self, wrong: bool, path: impl Display, message: impl Display) {
        if wrong {
            self.add(path, message);
        }
    }

    fn check(&mut self, path: impl Display, result: Result<(), String>) {
        if let Err(message) = result {
            self.add(path, message);
        }
    }
}

/// Whether the element at `index` equals an earlier one.
fn repeats<T: PartialEq>(list: &[T], index: usize) -> bool {
    list[..index].contains(&list[index])
}
