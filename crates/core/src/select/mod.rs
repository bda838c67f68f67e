//! Which hub objects a placement's selectors yield.

mod find;
mod strip;

pub use find::{Found, Source, excess, find};
use fleetpost_api::ObjectMeta;
use fleetpost_api::discovery::ResolveError;
use fleetpost_api::kinds::{self, FleetObject};
use fleetpost_api::placement::{Placement, ResourceSelector, SelectionScope};
use fleetpost_api::reference::ResourceId;
pub use strip::strip;

use crate::labels;

pub const INVALID_SELECTORS: &str = "InvalidResourceSelectors";

/// Why no new revision is cut. Members keep the last one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub reason: &'static str,
    pub message: String,
}

impl Hold {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { reason: INVALID_SELECTORS, message: message.into() }
    }

    pub fn unreadable(message: impl Into<String>) -> Self {
        Self { reason: "SelectionUnreadable", message: message.into() }
    }

    /// Something that may be a slip, with the command that would finish the removal.
    fn slip(reason: &'static str, what: &str, finish: &str) -> Self {
        Self {
            reason,
            message: format!("{what}, so members keep what they have. To remove it from them, run: {finish}"),
        }
    }

    pub fn missing(placement: &Placement, selector_index: usize, object: &ResourceId) -> Self {
        let finish = match placement.spec.resource_selectors.len() {
            1 => kubectl("delete", placement),
            _ => format!(
                r#"{} --type=json -p '[{{"op":"remove","path":"/spec/resourceSelectors/{selector_index}"}}]'"#,
                kubectl("patch", placement)
            ),
        };
        Self::slip(
            "SelectedObjectMissing",
            &format!("{object} does not exist on the hub, or is being deleted"),
            &finish,
        )
    }

    pub fn empty(placement: &Placement) -> Self {
        Self::slip("SelectionEmpty", "The selectors match nothing", &kubectl("delete", placement))
    }

    pub fn no_cluster(placement: &Placement) -> Self {
        Self::slip("NoClusterMatches", "The policy no longer matches any cluster", &kubectl("delete", placement))
    }
}

impl From<ResolveError> for Hold {
    fn from(error: ResolveError) -> Self {
        match error {
            ResolveError::UnknownKind { .. } => Self::invalid(error.to_string()),
            ResolveError::Unavailable { .. } => Self::unreadable(error.to_string()),
        }
    }
}

fn kubectl(verb: &str, placement: &Placement) -> String {
    let namespace = placement.metadata.namespace.as_deref();
    let kind = Placement::kind_in(namespace).name.to_lowercase();
    let name = placement.metadata.name.as_deref().unwrap_or_default();
    format!("kubectl {verb} {kind} {name}{}", namespace.map(|namespace| format!(" -n {namespace}")).unwrap_or_default())
}

pub fn is_envelope(group: &str, kind: &str) -> bool {
    group == kinds::PLACEMENT_GROUP && (kind == kinds::ENVELOPE.name || kind == kinds::CLUSTER_ENVELOPE.name)
}

/// False for kinds that describe the hub itself, or that its controllers make.
pub fn is_placeable_kind(group: &str, kind: &str) -> bool {
    match group {
        "" => !matches!(kind, "Pod" | "Node" | "Event"),
        kinds::PLACEMENT_GROUP => is_envelope(group, kind),
        kinds::CLUSTER_GROUP | kinds::FLEETPOST_GROUP => false,
        "events.k8s.io" | "coordination.k8s.io" | "metrics.k8s.io" => false,
        "networking.fleet.azure.com" => {
            !matches!(kind, "ServiceImport" | "TrafficManagerProfile" | "TrafficManagerBackend")
        }
        _ => true,
    }
}

/// Namespaces that every cluster has for its own use, which are never placed whole.
fn is_reserved_namespace(name: &str) -> bool {
    name == "default" || name.starts_with("kube-") || name.starts_with("fleet-")
}

/// Whether an object is one that each cluster makes for itself. `has_service` is asked about Endpoints.
fn is_generated(group: &str, kind: &str, metadata: &ObjectMeta, has_service: impl FnOnce(&str) -> bool) -> bool {
    let name = metadata.name.as_deref().unwrap_or_default();
    let has =
        |map: &Option<std::collections::BTreeMap<String, String>>, key| map.iter().any(|map| map.contains_key(key));
    match (group, kind) {
        ("", "ConfigMap") => name == "kube-root-ca.crt",
        ("", "ServiceAccount") => name == "default",
        ("", "Secret") => has(&metadata.annotations, TOKEN_ANNOTATION),
        ("", "Endpoints") => has_service(name),
        ("apps", "ReplicaSet" | "ControllerRevision") => metadata.owner_references.iter().flatten().next().is_some(),
        ("discovery.k8s.io", "EndpointSlice") => has(&metadata.labels, "endpointslice.kubernetes.io/managed-by"),
        _ => false,
    }
}

/// Marks a Secret as a ServiceAccount's token.
pub const TOKEN_ANNOTATION: &str = "kubernetes.io/service-account.name";

/// The namespace in which a placement's selectors of namespaced kinds are resolved.
pub fn selected_namespace(placement: &Placement) -> Option<&str> {
    let enters = |selector: &&ResourceSelector| {
        selector.is_namespace() && selector.selection_scope == SelectionScope::NamespaceWithResourceSelectors
    };
    placement.metadata.namespace.as_deref().or_else(|| placement.spec.resource_selectors.iter().find(enters)?.name())
}

/// The namespace in which a selector looks, given whether its kind is namespaced.
pub fn namespace_for<'a>(
    placement: &'a Placement,
    selector: &ResourceSelector,
    namespaced: bool,
) -> Result<Option<&'a str>, Hold> {
    let kind = &selector.kind;
    if !is_placeable_kind(&selector.group, kind) {
        return Err(Hold::invalid(format!("{kind} objects belong to the hub and are never selected; use an envelope")));
    }
    if let Some(name) = selector.name().filter(|name| selector.is_namespace() && is_reserved_namespace(name)) {
        return Err(Hold::invalid(format!(
            "the namespace {name} is reserved; use a ResourcePlacement in it, or an envelope with allowNamespaced"
        )));
    }
    match (placement.metadata.namespace.as_deref(), namespaced) {
        (Some(own), _) if own.starts_with("fleet-") => {
            Err(Hold::invalid(format!("the namespace {own} is Fleetpost's own, and nothing is placed from it")))
        }
        (Some(own), true) => Ok(Some(own)),
        (Some(_), false) => {
            Err(Hold::invalid(format!("{kind} is cluster-scoped, so a ResourcePlacement cannot select it")))
        }
        (None, false) => Ok(None),
        (None, true) => selected_namespace(placement).map(Some).ok_or_else(|| {
            Hold::invalid(format!("{kind} is namespaced; select its Namespace, or use a ResourcePlacement"))
        }),
    }
}

/// Whether a selector takes an object of its kind. One that is being deleted is never taken.
pub fn matches(selector: &ResourceSelector, metadata: &ObjectMeta) -> bool {
    let name = metadata.name.as_deref().unwrap_or_default();
    let labelled =
        |wanted| labels::matches(wanted, metadata.labels.as_ref().unwrap_or(&std::collections::BTreeMap::new()));
    metadata.deletion_timestamp.is_none()
        && selector.name().is_none_or(|wanted| wanted == name)
        && selector.label_selector.as_ref().is_none_or(labelled)
        && !(selector.is_namespace() && is_reserved_namespace(name))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn placement(namespace: Option<&str>, selectors: Value) -> Placement {
        let metadata = json!({"name": "p", "namespace": namespace});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"resourceSelectors": selectors}})).unwrap()
    }

    #[test]
    fn a_selector_looks_only_where_its_placement_may() {
        let selector = |kind: &str| json!({"version": "v1", "kind": kind});
        let namespace = |name: &str, scope: &str| json!({"version": "v1", "kind": "Namespace", "name": name, "selectionScope": scope});
        let host = namespace("app", "NamespaceWithResourceSelectors");
        let cases = [
            (None, json!([selector("ClusterRole")]), false, Ok(None)),
            (None, json!([selector("ConfigMap")]), true, Err("is namespaced")),
            (None, json!([selector("ConfigMap"), namespace("app", "NamespaceOnly")]), true, Err("is namespaced")),
            (None, json!([selector("ConfigMap"), host]), true, Ok(Some("app"))),
            (None, json!([namespace("kube-system", "NamespaceOnly")]), false, Err("reserved")),
            (Some("default"), json!([selector("ConfigMap")]), true, Ok(Some("default"))),
            (Some("app"), json!([selector("ClusterRole")]), false, Err("cluster-scoped")),
            (Some("app"), json!([selector("Pod")]), true, Err("never selected")),
            (Some("fleet-parts"), json!([selector("Secret")]), true, Err("Fleetpost's own")),
        ];
        for (own, selectors, namespaced, expected) in cases {
            let placement = placement(own, selectors);
            match (namespace_for(&placement, &placement.spec.resource_selectors[0], namespaced), expected) {
                (Ok(found), Ok(expected)) => assert_eq!(found, expected),
                (Err(hold), Err(expected)) => assert!(hold.message.contains(expected), "{hold:?}"),
                other => panic!("{other:?}"),
            }
        }
    }

    #[test]
    fn objects_that_each_cluster_makes_are_left_out() {
        let cases = [
            ("", "ConfigMap", json!({"name": "kube-root-ca.crt"}), true),
            ("", "ConfigMap", json!({"name": "default"}), false),
            ("", "ServiceAccount", json!({"name": "default"}), true),
            ("", "Secret", json!({"annotations": {TOKEN_ANNOTATION: "robot"}}), true),
            ("", "Endpoints", json!({"name": "web"}), true),
            ("", "Endpoints", json!({"name": "other"}), false),
            ("apps", "ReplicaSet", json!({"ownerReferences": [{"kind": "Deployment"}]}), true),
            ("apps", "ReplicaSet", json!({}), false),
        ];
        for (group, kind, metadata, generated) in cases {
            let metadata: ObjectMeta = serde_json::from_value(metadata).unwrap();
            assert_eq!(is_generated(group, kind, &metadata, |name| name == "web"), generated, "{kind} {metadata:?}");
        }
    }

    #[test]
    fn a_slip_names_the_command_that_finishes_it() {
        let selector = json!({"version": "v1", "kind": "ConfigMap", "name": "a"});
        let object = ResourceId::default();
        let only = Hold::missing(&placement(Some("app"), json!([selector])), 0, &object);
        assert!(only.message.ends_with("kubectl delete resourceplacement p -n app"), "{only:?}");
        let second = Hold::missing(&placement(None, json!([selector, selector])), 1, &object);
        assert!(
            second.message.contains("kubectl patch clusterresourceplacement p")
                && second.message.contains("Selectors/1")
        );
    }
}
