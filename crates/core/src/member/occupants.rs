//! Whether deleting a Namespace or a CRD would take someone else's object with it.

use std::collections::HashSet;

use fleetpost_api::ObjectMeta;

/// Kinds that never keep a Namespace.
pub fn is_incidental(group: &str, kind: &str) -> bool {
    matches!((group, kind), ("" | "events.k8s.io", "Event") | ("", "Endpoints") | ("coordination.k8s.io", "Lease"))
}

/// What is known while the objects in a Namespace, or of a CRD, are listed.
#[derive(Default)]
pub struct Census {
    /// The UIDs of objects that we have deleted, whose dependents may not have been collected yet.
    pub deleted: HashSet<String>,
    /// The groups and kinds that this census lists. An object that one of them owns stands or falls with its owner,
    /// which is either counted itself or has gone.
    pub listed_kinds: HashSet<(String, String)>,
}

impl Census {
    pub fn is_foreign(&self, group: &str, kind: &str, metadata: &ObjectMeta) -> bool {
        let name = metadata.name.as_deref().unwrap_or_default();
        let is_given = group.is_empty()
            && matches!((kind, name), ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt"));
        let owners = metadata.owner_references.as_deref().unwrap_or_default();
        let follows_owners = !owners.is_empty()
            && owners.iter().all(|owner| {
                let owner_group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
                let is_counted = self.listed_kinds.contains(&(owner_group.to_owned(), owner.kind.clone()));
                let is_data = group.is_empty() && kind == "PersistentVolumeClaim";
                self.deleted.contains(&owner.uid) || is_counted && !is_data
            });
        !is_given && !follows_owners && metadata.deletion_timestamp.is_none()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_would_outlive_our_objects_is_foreign() {
        let census = Census {
            deleted: ["ours".to_owned()].into(),
            listed_kinds: [("apps".to_owned(), "ReplicaSet".to_owned())].into(),
        };
        let cases = [
            ("ConfigMap", "theirs", None, true),
            ("ConfigMap", "kube-root-ca.crt", None, false),
            ("Secret", "default", None, true),
            ("Pod", "a", Some(("apps/v1", "ReplicaSet", "x")), false),
            ("Pod", "a", Some(("v1", "Node", "x")), true),
            ("Secret", "a", Some(("example.com/v1", "Widget", "ours")), false),
            ("PersistentVolumeClaim", "a", Some(("apps/v1", "ReplicaSet", "x")), true),
        ];
        for (kind, name, owner, foreign) in cases {
            let owners =
                owner.map(|(api, kind, uid)| json!([{"apiVersion": api, "kind": kind, "name": "o", "uid": uid}]));
            let metadata = serde_json::from_value(json!({"name": name, "ownerReferences": owners})).unwrap();
            assert_eq!(census.is_foreign("", kind, &metadata), foreign, "{kind} {name} {owner:?}");
        }
    }
}
