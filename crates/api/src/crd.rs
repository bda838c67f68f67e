//! The CustomResourceDefinitions, generated from the Rust types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::schema::{OptionalEnum, OptionalIntOrString, StructuralSchemaRewriter};
use schemars::generate::SchemaSettings;
use schemars::transform::{AddNullable, RecursiveTransform};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::delivery::Delivery;
use crate::envelope::Envelope;
use crate::eviction::{Budget, Eviction};
use crate::health_rule::HealthRule;
use crate::kinds::{self, FleetObject, Kind};
use crate::member::{MemberCluster, MemberReport};
use crate::overrides::Override;
use crate::placement::Placement;
use crate::placement_status::StatusMirror;
use crate::profile::ClusterProfile;
use crate::snapshot::Snapshot;
use crate::staged::{Approval, Run, StagedStrategy};

/// Every CRD that a hub needs.
///
/// # Panics
/// Only if a type's schema is not a valid CRD schema, which the tests rule out.
#[allow(clippy::expect_used)]
pub fn all() -> Vec<CustomResourceDefinition> {
    let ready = |field| condition("Ready", field);
    let definitions = [
        define::<Envelope>(&[
            text("Ready", &ready("status")),
            text("Reason", &ready("reason")),
            number("Keys", ".status.keys"),
            number("Available", ".status.availableKeys"),
            number("Clusters", ".status.clusters"),
            wide(text("Message", &ready("message"))),
        ]),
        define::<Placement>(&[
            text("Ready", &ready("status")),
            text("Reason", &ready("reason")),
            text("Revision", ".status.observedResourceIndex"),
            number("Picked", ".status.clusters.picked"),
            number("Updated", ".status.clusters.updated"),
            number("Available", ".status.clusters.available"),
            wide(text("Type", ".spec.policy.placementType")),
            wide(text("Message", &ready("message"))),
        ]),
        define::<StatusMirror>(&[
            text("Ready", ".sourceStatus.conditions[?(@.type==\"Ready\")].status"),
            text("Resource-Index", ".sourceStatus.observedResourceIndex"),
            column("Last-Updated", "date", ".lastUpdatedTime"),
        ]),
        define::<Override>(&[
            text("Placement", ".spec.placement.name"),
            truth("Matched"),
            text("Reason", &condition("Matched", "reason")),
            wide(text("Message", &condition("Matched", "message"))),
        ]),
        define::<Snapshot>(&[
            text("Placement", ".spec.placement"),
            number("Index", ".spec.index"),
            text("Failure", ".spec.failure.reason"),
        ]),
        define::<Run>(&[
            text("Placement", ".spec.placementName"),
            text("Resource-Snapshot-Index", ".status.resourceSnapshotIndexUsed"),
            truth("Initialized"),
            truth("Progressing"),
            truth("Succeeded"),
            wide(text("Strategy", ".spec.stagedRolloutStrategyName")),
            wide(text("Message", &condition("Progressing", "message"))),
        ]),
        define::<StagedStrategy>(&[]),
        define::<Approval>(&[
            text("Update-Run", ".spec.parentStageRollout"),
            text("Stage", ".spec.targetStage"),
            truth("Approved"),
        ]),
        define::<Eviction>(&[truth("Valid"), truth("Executed")]),
        define::<Budget>(&[]),
        define::<MemberCluster>(&[
            truth("Joined"),
            truth("Healthy"),
            text("Node-Count", r".status.properties.kubernetes-fleet\.io/node-count.value"),
            text("Available-CPU", ".status.resourceUsage.available.cpu"),
            text("Available-Memory", ".status.resourceUsage.available.memory"),
            number("Leftovers", ".status.leftoverCount"),
            wide(text("Allocatable-CPU", ".status.resourceUsage.allocatable.cpu")),
            wide(text("Allocatable-Memory", ".status.resourceUsage.allocatable.memory")),
        ]),
        define::<Delivery>(&[
            text("Placement", ".spec.placement.name"),
            text("State", ".spec.state"),
            number("Revision", ".spec.revision"),
            number("Available", ".status.counts.available"),
            number("Failed", ".status.counts.failed"),
        ]),
        define::<MemberReport>(&[text("Cluster-ID", ".status.clusterId")]),
        define::<HealthRule>(&[text("Group", ".spec.group"), text("Kind", ".spec.kind")]),
        define::<ClusterProfile>(&[text("Version", ".status.version.kubernetes"), truth("ControlPlaneHealthy")]),
    ];
    definitions.into_iter().flatten().map(|crd| serde_json::from_value(crd).expect("a valid CRD")).collect()
}

fn define<T: FleetObject + JsonSchema>(columns: &[Value]) -> Vec<Value> {
    let schema = SchemaSettings::openapi3()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        })
        .with_transform(AddNullable::default())
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .with_transform(OptionalIntOrString)
        .with_transform(RecursiveTransform(tidy))
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value();
    T::KINDS.iter().map(|kind| definition(kind, schema.clone(), columns)).collect()
}

fn tidy(schema: &mut Schema) {
    // A null is then dropped on admission, as for built-in kinds, so no rule or reader meets one.
    schema.remove("nullable");
    schema.remove("title");
    if let Some(Value::Array(words)) = schema.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    // The API server does not know this format, and would admit a number that we cannot read back.
    if schema.get("format") == Some(&json!("uint32")) {
        schema.insert("format".into(), json!("int64"));
        schema.ensure_object().entry("maximum").or_insert(json!(u32::MAX));
    }
}

/// Drops from one twin's schema the fields that only the other has.
fn specialise(kind: &Kind, schema: &mut Value) {
    let (foreign, required) = match *kind {
        kinds::ENVELOPE => ("allowNamespaced", None),
        kinds::OVERRIDE => ("clusterResourceSelectors", Some("resourceSelectors")),
        kinds::CLUSTER_OVERRIDE => ("resourceSelectors", Some("clusterResourceSelectors")),
        _ => return,
    };
    let spec = &mut schema["properties"]["spec"];
    if let Some(fields) = spec["properties"].as_object_mut() {
        fields.remove(foreign);
    }
    if let Some(Value::Array(all_required)) = spec.get_mut("required") {
        all_required.extend(required.map(Value::from));
    }
}

fn definition(kind: &Kind, mut schema: Value, columns: &[Value]) -> Value {
    specialise(kind, &mut schema);
    let columns = [columns, &[column("Age", "date", ".metadata.creationTimestamp")]].concat();
    let subresources = schema["properties"].get("status").map(|_| json!({"status": {}}));
    let version = |version: &&str| {
        json!({
            "name": version,
            "served": true,
            "storage": *version == kind.version,
            "schema": {"openAPIV3Schema": schema},
            "subresources": subresources,
            "additionalPrinterColumns": columns,
        })
    };
    let categories = match kind.group {
        kinds::PLACEMENT_GROUP => Some(vec!["fleet", "fleet-placement"]),
        kinds::CLUSTER_GROUP => Some(vec!["fleet", "fleet-cluster"]),
        kinds::FLEETPOST_GROUP => Some(vec!["fleet"]),
        _ => None,
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", kind.plural, kind.group)},
        "spec": {
            "group": kind.group,
            "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "singular": kind.name.to_lowercase(),
                "shortNames": Some(kind.short_names).filter(|names| !names.is_empty()),
                "categories": categories,
            },
            "versions": kind.served_versions().iter().map(version).collect::<Vec<_>>(),
        },
    })
}

fn column(name: &str, type_: &str, path: &str) -> Value {
    json!({"name": name, "type": type_, "jsonPath": path})
}

fn text(name: &str, path: &str) -> Value {
    column(name, "string", path)
}

fn number(name: &str, path: &str) -> Value {
    column(name, "integer", path)
}

fn truth(type_: &str) -> Value {
    text(type_, &condition(type_, "status"))
}

fn wide(mut column: Value) -> Value {
    column["priority"] = json!(1);
    column
}

fn condition(type_: &str, field: &str) -> String {
    format!(".status.conditions[?(@.type==\"{type_}\")].{field}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if field["description"].as_str().is_none_or(str::is_empty) {
                found.push(format!("{path}.{name}"));
            }
            undescribed(&format!("{path}.{name}"), field, found);
        }
        for nested in ["items", "additionalProperties"].iter().filter_map(|key| schema.get(key)) {
            undescribed(path, nested, found);
        }
    }

    #[test]
    fn every_field_has_a_description() {
        let mut found = Vec::new();
        for crd in all() {
            let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
            undescribed(&crd.spec.names.kind, &schema["openAPIV3Schema"], &mut found);
        }
        assert_eq!(found, Vec::<String>::new());
    }
}
