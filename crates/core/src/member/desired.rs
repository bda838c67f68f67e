//! A manifest made ready to send.

use base64::prelude::{BASE64_STANDARD, Engine};
use fleetpost_api::part::{Fault, Item, Reach};
use fleetpost_api::reference::{EnvelopeKey, ResourceId};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{PLACED_LABEL, items, remove, string, unescape};
use crate::digest;
use crate::manifest::{self, Directives, Identity};
use crate::part::{self, PartError};

/// One item of a part. The manifest is kept as text, which is a tenth of the size of its tree.
#[derive(Debug, Default)]
pub struct Desired {
    pub source: Option<EnvelopeKey>,
    /// A short form of `source`, for the inventory.
    pub key: Option<String>,
    pub reach: Reach,
    /// The object as the manifest names it, before its scope is known.
    pub named: ResourceId,
    pub fault: Option<Fault>,
    pub directives: Directives,
    /// Equal for manifests that render alike.
    pub digest: String,
    /// The kinds that it defines if it is a CRD, one per served version.
    pub defines: Vec<ResourceId>,
    /// Whether it is a Job that the cluster deletes once it has finished.
    pub is_reaped: bool,
    json: Box<str>,
}

/// Decodes one manifest at a time, so that one nested too deeply fails alone.
pub fn decode_part(gzip: &[u8], digest: &str) -> Result<Vec<Desired>, PartError> {
    #[derive(Deserialize)]
    struct RawPart {
        #[serde(default)]
        items: Vec<RawItem>,
    }
    #[derive(Deserialize)]
    struct RawItem {
        source: Option<EnvelopeKey>,
        reach: Reach,
        manifest: Box<RawValue>,
        fault: Option<Fault>,
    }

    let desired = |RawItem { source, reach, manifest, fault }| {
        Desired::new(match serde_json::from_str(manifest.get()) {
            Ok(manifest) => Item { source, reach, manifest, fault },
            Err(_) => Item { source, reach, manifest: Value::Null, fault: Some(manifest::too_deep()) },
        })
    };
    Ok(part::decode::<RawPart>(gzip, digest)?.items.into_iter().map(desired).collect())
}

impl Desired {
    pub fn new(item: Item) -> Self {
        let checked = manifest::check_structure(&item);
        let Item { source, reach, mut manifest, .. } = item;
        let key = source.as_ref().map(digest::short);
        let base = Self { source, key, reach, named: ResourceId::of(&manifest), ..Self::default() };
        let directives = match checked {
            Ok(directives) => directives,
            Err(fault) => return Self { fault: Some(fault), ..base },
        };
        let identity = Identity::of(&base.named);
        normalise(&identity, &mut manifest);
        let spec = &manifest["spec"];
        let versions = items(&spec["versions"]).iter().filter(|_| identity.is_definition());
        let defines = versions.filter(|version| version["served"] == true).map(|version| ResourceId {
            group: string(&spec["group"]).to_owned(),
            version: string(&version["name"]).to_owned(),
            kind: string(&spec["names"]["kind"]).to_owned(),
            ..ResourceId::default()
        });
        let json = manifest.to_string().into_boxed_str();
        Self {
            directives,
            digest: digest::of_bytes(json.as_bytes())[..24].to_owned(),
            defines: defines.collect(),
            is_reaped: identity.is("batch", "Job") && !spec["ttlSecondsAfterFinished"].is_null(),
            json,
            ..base
        }
    }

    /// The manifest, without a namespace: the URL has that. Given the live object, ignored fields take its values,
    /// since leaving a field out of an apply would reset it.
    pub fn manifest(&self, live: Option<&Value>) -> Value {
        let mut manifest = serde_json::from_str(&self.json).unwrap_or_else(|_| json!({}));
        if let Some(live) = live {
            for pointer in &self.directives.ignored_fields {
                match live.pointer(pointer) {
                    Some(value) => keep(&mut manifest, pointer, value),
                    None => drop(remove(&mut manifest, pointer)),
                }
            }
        }
        manifest
    }

    /// [`Self::manifest`] with the label of a placed object.
    pub fn labelled(&self, live: Option<&Value>, mark: &str) -> Value {
        let mut manifest = self.manifest(live);
        manifest["metadata"]["labels"][PLACED_LABEL] = mark.into();
        manifest
    }
}

/// Sets a field, making the maps that lead to it. A list is never extended.
fn keep(manifest: &mut Value, pointer: &str, value: &Value) {
    let mut place = manifest;
    for token in pointer.split('/').skip(1) {
        let is_index = token.parse::<usize>().ok();
        if place.is_null() && is_index.is_none() {
            *place = Map::new().into();
        }
        place = match (place, is_index) {
            (Value::Object(map), _) => map.entry(unescape(token)).or_insert(Value::Null),
            (Value::Array(list), Some(index)) if index < list.len() => &mut list[index],
            _ => return,
        };
    }
    *place = value.clone();
}

/// Takes out what the member's own API server and controllers fill in, so that it is neither sent nor fought over.
fn normalise(identity: &Identity, manifest: &mut Value) {
    remove(manifest, "/status");
    remove(manifest, "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration");
    remove(manifest, "/metadata/labels/fleetpost.dev~1placed");
    if let Some(metadata) = manifest["metadata"].as_object_mut() {
        const SERVER_SET: [&str; 11] = [
            "namespace",
            "generateName",
            "uid",
            "resourceVersion",
            "generation",
            "creationTimestamp",
            "deletionTimestamp",
            "deletionGracePeriodSeconds",
            "selfLink",
            "managedFields",
            "ownerReferences",
        ];
        metadata.retain(|field, _| !SERVER_SET.contains(&field.as_str()));
    }
    let mut placeholders = vec!["/metadata/labels".to_owned(), "/metadata/annotations".to_owned()];
    match (identity.group.as_str(), identity.kind.as_str()) {
        ("", "Secret") => {
            fold_string_data(manifest);
            placeholders.push("/data".into());
        }
        ("", "ConfigMap") => placeholders.push("/data".into()),
        ("", "ServiceAccount") => placeholders.extend(["/secrets".into(), "/imagePullSecrets".into()]),
        ("rbac.authorization.k8s.io", "ClusterRole") if !manifest["aggregationRule"].is_null() => {
            remove(manifest, "/rules");
        }
        ("admissionregistration.k8s.io", _) => {
            let webhooks = 0..items(&manifest["webhooks"]).len();
            placeholders.extend(webhooks.map(|index| format!("/webhooks/{index}/clientConfig/caBundle")));
        }
        ("apiregistration.k8s.io", _) => placeholders.push("/spec/caBundle".into()),
        ("apiextensions.k8s.io", _) => placeholders.push("/spec/conversion/webhook/clientConfig/caBundle".into()),
        _ => {}
    }
    // "Cg==" is a newline, which kubebuilder writes where a CA bundle is to be injected.
    let blanks = [json!(null), json!({}), json!([]), json!(""), json!("Cg==")];
    for pointer in placeholders {
        if manifest.pointer(&pointer).is_some_and(|value| blanks.contains(value)) {
            remove(manifest, &pointer);
        }
    }
}

/// The API server never stores `stringData`, so a key dropped from it would stay in `data`.
fn fold_string_data(secret: &mut Value) {
    let Some(strings) = secret["stringData"].as_object() else { return };
    let encode = |(key, value): (&String, &Value)| {
        let text = if value.is_null() { "" } else { value.as_str()? };
        Some((key.clone(), Value::from(BASE64_STANDARD.encode(text))))
    };
    // Anything malformed is left for the API server to refuse.
    let Some(encoded) = strings.iter().map(encode).collect::<Option<Map<_, _>>>() else { return };
    match &mut secret["data"] {
        Value::Object(data) => data.extend(encoded),
        data @ Value::Null => *data = encoded.into(),
        _ => return,
    }
    remove(secret, "/stringData");
}

#[cfg(test)]
mod tests {
    use fleetpost_api::part::Part;

    use super::*;

    fn desired(api_version: &str, kind: &str, mut manifest: Value) -> Desired {
        (manifest["apiVersion"], manifest["kind"]) = (api_version.into(), kind.into());
        manifest["metadata"]["name"] = "a".into();
        Desired::new(Item { manifest, ..Item::default() })
    }

    #[test]
    fn what_the_member_fills_in_is_not_part_of_a_manifest() {
        let exported = json!({"status": {"a": 1}, "metadata": {"uid": "1", "creationTimestamp": null, "labels": null}});
        let cases = [
            ("v1", "ConfigMap", exported, json!({})),
            ("v1", "Secret", json!({"stringData": {"a": "x"}, "data": {"a": "eQ=="}}), json!({"data": {"a": "eA=="}})),
            ("v1", "ServiceAccount", json!({"imagePullSecrets": []}), json!({})),
            (
                "rbac.authorization.k8s.io/v1",
                "ClusterRole",
                json!({"aggregationRule": {}, "rules": []}),
                json!({"aggregationRule": {}}),
            ),
            (
                "admissionregistration.k8s.io/v1",
                "MutatingWebhookConfiguration",
                json!({"webhooks": [{"clientConfig": {"caBundle": "Cg=="}}]}),
                json!({"webhooks": [{"clientConfig": {}}]}),
            ),
        ];
        for (api_version, kind, written, meant) in cases {
            assert_eq!(desired(api_version, kind, written).json, desired(api_version, kind, meant).json);
        }
    }

    #[test]
    fn ignored_fields_are_set_once_and_then_follow_the_live_object() {
        let annotations = json!({"fleetpost.dev/ignore-fields": "/spec/replicas,/spec/trigger,/spec/new/a~1b,/l/3/x"});
        let spec = json!({"replicas": 1, "trigger": true, "image": "a"});
        let desired = desired("v1", "Thing", json!({"metadata": {"annotations": annotations}, "spec": spec, "l": []}));
        assert_eq!(desired.manifest(None)["spec"], spec);
        let live = json!({"spec": {"replicas": 7, "image": "b", "new": {"a/b": 1}}, "l": [0, 0, 0, {"x": 1}]});
        let sent = desired.manifest(Some(&live));
        assert_eq!((&sent["spec"], &sent["l"]), (&json!({"replicas": 7, "image": "a", "new": {"a/b": 1}}), &json!([])));
    }

    #[test]
    fn a_manifest_too_deep_to_parse_fails_alone() {
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        let good = json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}});
        let part = Part::new([deep, good].map(|manifest| Item { manifest, ..Item::default() }).into());
        let encoded = part::encode(&part).unwrap();
        let decoded = decode_part(&encoded.slices().unwrap().concat(), &encoded.digest).unwrap();
        assert_eq!((&decoded[0].fault, &decoded[1].fault), (&Some(manifest::too_deep()), &None));
    }
}
