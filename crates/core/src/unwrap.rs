//! Turning an envelope into the items that agents apply.

use fleetpost_api::envelope::{Entry, Envelope};
use fleetpost_api::names::{SYSTEM_NAMESPACE, annotation};
use fleetpost_api::part::{Fault, Item, Reach};
use fleetpost_api::reference::{EnvelopeKey, Name, ResourceId};
use serde_json::{Map, Value};

const DATA_FROM_FAILED: &str = "DataFromFailed";

pub fn reach(envelope: &Envelope) -> Reach {
    match &envelope.metadata.namespace {
        Some(namespace) => Reach::Namespace(namespace.clone()),
        None if envelope.allows_namespaced() => Reach::Anywhere,
        None => Reach::Cluster,
    }
}

/// The hub Secret that an entry takes its values from, or why it may not.
pub fn data_source(envelope: &Envelope, entry: &Entry<'_>) -> Option<Result<Name, String>> {
    let source = entry.data_from?;
    let wrapped = ResourceId::of(entry.manifest);
    let own = envelope.metadata.namespace.as_deref();
    let namespace = source.namespace().or(own).unwrap_or(SYSTEM_NAMESPACE);
    Some(if !(wrapped.group.is_empty() && wrapped.kind == "Secret") {
        Err("dataFrom is only for a manifest of kind Secret".to_owned())
    } else if own.is_some_and(|own| own != namespace) {
        Err(format!("dataFrom names the namespace {namespace}, but a ResourceEnvelope can use only a Secret beside it"))
    } else {
        Ok(Name::new(Some(namespace), &source.name))
    })
}

/// Every hub Secret that an envelope takes values from.
pub fn data_sources(envelope: &Envelope) -> Vec<Name> {
    envelope.entries().filter_map(|entry| data_source(envelope, &entry)?.ok()).collect()
}

/// One item per key. `secret_data` gives the `data` of a hub Secret, or nothing if there is no such Secret.
pub fn unwrap(envelope: &Envelope, secret_data: impl Fn(&Name) -> Option<Map<String, Value>>) -> Vec<Item> {
    let Name { namespace, name } = Name::of(&envelope.metadata);
    let prune = envelope.metadata.annotations.as_ref().and_then(|annotations| annotations.get(annotation::PRUNE));
    let item = |entry: Entry<'_>| {
        let mut manifest = entry.manifest.clone();
        if let Some(prune) = prune
            && let Some(annotations) =
                manifest.as_object_mut().and_then(|all| child(child(all, "metadata")?, "annotations"))
        {
            annotations.entry(annotation::PRUNE).or_insert_with(|| prune.as_str().into());
        }
        let filled = data_source(envelope, &entry).map_or(Ok(()), |source| {
            let source = source?;
            let values =
                secret_data(&source).ok_or_else(|| format!("the Secret {source} does not exist on the hub"))?;
            let data = manifest.as_object_mut().and_then(|all| child(all, "data")).ok_or("data is not a map")?;
            data.extend(values);
            Ok(())
        });
        Item {
            source: Some(EnvelopeKey { namespace: namespace.clone(), name: name.clone(), key: entry.key.to_owned() }),
            reach: reach(envelope),
            manifest,
            fault: filled.err().map(|message| Fault { reason: DATA_FROM_FAILED.to_owned(), message }),
        }
    };
    envelope.entries().map(item).map(crate::revision::within_depth).collect()
}

/// The map under `key`, made if it is absent or null. Nothing if something else is there.
fn child<'a>(parent: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Map<String, Value>> {
    let value = parent.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = Map::new().into();
    }
    value.as_object_mut()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn unwrapped(envelope: Value) -> Vec<Item> {
        let known =
            |name: &Name| (name.to_string() == "app/db").then(|| Map::from_iter([("pw".into(), json!("eA=="))]));
        unwrap(&serde_json::from_value(envelope).unwrap(), known)
    }

    #[test]
    fn data_from_fills_a_secret_or_fails_its_key_alone() {
        let cases = [
            ("Secret", json!({"name": "db"}), None),
            ("Secret", json!({"name": "gone"}), Some("does not exist")),
            ("Secret", json!({"name": "db", "namespace": "other"}), Some("beside it")),
            ("ConfigMap", json!({"name": "db"}), Some("only for a manifest of kind Secret")),
        ];
        for (kind, source, fault) in cases {
            let entry = json!({"data": {"apiVersion": "v1", "kind": kind}, "dataFrom": source});
            let items =
                unwrapped(json!({"metadata": {"name": "e", "namespace": "app"}, "spec": {"manifests": {"k": entry}}}));
            match fault {
                Some(text) => assert!(items[0].fault.as_ref().unwrap().message.contains(text), "{items:?}"),
                None => assert_eq!((&items[0].fault, &items[0].manifest["data"]), (&None, &json!({"pw": "eA=="}))),
            }
        }
    }

    #[test]
    fn a_manifest_inherits_prune_unless_it_has_its_own() {
        let items = unwrapped(json!({
            "metadata": {"name": "e", "annotations": {annotation::PRUNE: "disabled"}},
            "data": {"a": {}, "b": {"metadata": {"annotations": {annotation::PRUNE: "enabled"}}}, "c": {"metadata": 7}},
        }));
        let prune: Vec<_> =
            items.iter().map(|item| item.manifest["metadata"]["annotations"][annotation::PRUNE].as_str()).collect();
        assert_eq!(prune, [Some("disabled"), Some("enabled"), None]);
    }
}
