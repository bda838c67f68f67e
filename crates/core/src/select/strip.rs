//! Removing from a plain hub object what the hub itself added.

use fleetpost_api::names::annotation::LAST_APPLIED;
use fleetpost_api::reference::ResourceId;
use serde_json::Value;

const HUB_ANNOTATIONS: &[&str] = &[
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
];
const JOB_LABELS: &[&str] = &["controller-uid", "batch.kubernetes.io/controller-uid"];

/// `object` must still have its managed fields: they tell a port that a user chose from one that the hub allotted.
pub fn strip(object: &mut Value) {
    let id = ResourceId::of(object);
    let managers = object.pointer_mut("/metadata/managedFields").map(Value::take).unwrap_or_default();
    let chosen = |path: &[&str]| {
        let by_users =
            managers.as_array().into_iter().flatten().filter(|entry| entry["manager"] != "kube-controller-manager");
        by_users
            .into_iter()
            .any(|entry| path.iter().try_fold(&entry["fieldsV1"]["f:spec"], |fields, key| fields.get(key)).is_some())
    };
    let drop_unless_chosen = |object: &mut Value, fields: &[&str]| {
        retain(object, "/spec", |field| !fields.contains(&field) || chosen(&[&format!("f:{field}")]));
    };
    match (id.group.as_str(), id.kind.as_str()) {
        ("", "Service") => {
            if object["spec"]["clusterIP"] != "None" {
                remove(object, "/spec", &["clusterIP", "clusterIPs"]);
            }
            drop_unless_chosen(object, &["healthCheckNodePort", "ipFamilies", "ipFamilyPolicy"]);
            for port in object.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
                let key = format!(r#"k:{{"port":{},"protocol":{}}}"#, port["port"], port["protocol"]);
                if !chosen(&["f:ports", &key, "f:nodePort"]) {
                    remove(port, "", &["nodePort"]);
                }
            }
        }
        ("", "PersistentVolumeClaim") => drop_unless_chosen(object, &["volumeName", "storageClassName"]),
        ("", "PersistentVolume") => {
            drop_unless_chosen(object, &["claimRef"]);
            remove(object, "/spec/claimRef", &["uid", "resourceVersion"]);
        }
        ("", "Namespace") => remove(object, "", &["spec"]),
        ("", "ServiceAccount") => {
            let minted = [format!("{}-token-", id.name), format!("{}-dockercfg-", id.name)];
            for list in ["secrets", "imagePullSecrets"] {
                if let Some(Value::Array(secrets)) = object.get_mut(list) {
                    secrets.retain(|secret| {
                        !minted
                            .iter()
                            .any(|prefix| secret["name"].as_str().is_some_and(|name| name.starts_with(prefix)))
                    });
                    if secrets.is_empty() {
                        remove(object, "", &[list]);
                    }
                }
            }
        }
        ("batch", "Job") if object["spec"]["manualSelector"] != true => {
            remove(object, "/spec", &["selector"]);
            remove(object, "/metadata/labels", JOB_LABELS);
            remove(object, "/spec/template/metadata/labels", JOB_LABELS);
        }
        _ => {}
    }
    remove(object, "", &["status"]);
    remove(object, "/metadata/annotations", HUB_ANNOTATIONS);
    let annotated = object["metadata"]["annotations"].as_object().is_some_and(|annotations| !annotations.is_empty());
    retain(object, "/metadata", |field| {
        matches!(field, "name" | "namespace" | "labels") || field == "annotations" && annotated
    });
}

fn retain(object: &mut Value, pointer: &str, keep: impl Fn(&str) -> bool) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.retain(|field, _| keep(field));
    }
}

fn remove(object: &mut Value, pointer: &str, fields: &[&str]) {
    retain(object, pointer, |field| !fields.contains(&field));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stripped(mut object: Value) -> Value {
        strip(&mut object);
        object
    }

    #[test]
    fn only_the_name_labels_and_annotations_of_users_travel() {
        let object = json!({
            "kind": "ConfigMap",
            "metadata": {
                "name": "a", "namespace": "app", "uid": "u", "finalizers": ["hub"], "ownerReferences": [{}],
                "labels": {"a": "b"}, "annotations": {HUB_ANNOTATIONS[0]: "{}"},
            },
            "status": {},
        });
        let metadata = json!({"name": "a", "namespace": "app", "labels": {"a": "b"}});
        assert_eq!(stripped(object), json!({"kind": "ConfigMap", "metadata": metadata}));
    }

    #[test]
    fn a_service_keeps_the_node_port_that_its_author_chose() {
        let fields = json!({"f:spec": {"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {"f:nodePort": {}}}}});
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"managedFields": [{"manager": "kubectl", "fieldsV1": fields}]},
            "spec": {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"], "ipFamilies": ["IPv4"], "ports": [
                {"port": 80, "protocol": "TCP", "nodePort": 30080},
                {"port": 81, "protocol": "TCP", "nodePort": 31111},
            ]},
        });
        let ports = json!([{"port": 80, "protocol": "TCP", "nodePort": 30080}, {"port": 81, "protocol": "TCP"}]);
        assert_eq!(stripped(service)["spec"], json!({"ports": ports}));
    }

    #[test]
    fn what_the_hub_filled_in_goes_and_the_rest_stays() {
        let cases = [
            ("v1", "Service", json!({"clusterIP": "None"}), json!({"clusterIP": "None"})),
            (
                "v1",
                "PersistentVolumeClaim",
                json!({"volumeName": "pv", "volumeMode": "Block"}),
                json!({"volumeMode": "Block"}),
            ),
            (
                "batch/v1",
                "Job",
                json!({"selector": {}, "template": {"metadata": {"labels": {"controller-uid": "u", "a": "b"}}}}),
                json!({"template": {"metadata": {"labels": {"a": "b"}}}}),
            ),
            (
                "batch/v1",
                "Job",
                json!({"manualSelector": true, "selector": {}}),
                json!({"manualSelector": true, "selector": {}}),
            ),
        ];
        for (api_version, kind, spec, expected) in cases {
            assert_eq!(stripped(json!({"apiVersion": api_version, "kind": kind, "spec": spec}))["spec"], expected);
        }
    }
}
