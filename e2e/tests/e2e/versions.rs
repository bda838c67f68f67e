//! No served version of a kind drops a field.

use fleetpost_e2e::*;

/// A value with every field of `schema` set.
fn filled(schema: &Value) -> Value {
    match text(&schema["type"]) {
        _ if schema["enum"].is_array() => items(&schema["enum"]).last().unwrap().clone(),
        "object" if schema["properties"].is_object() => schema["properties"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, field)| (name.clone(), filled(field)))
            .collect(),
        "object" if schema["additionalProperties"].is_object() => {
            json!({"key": filled(&schema["additionalProperties"])})
        }
        "array" => json!([filled(&schema["items"])]),
        "string" if schema["format"] == "date-time" => json!("2026-01-02T03:04:05Z"),
        "string" => json!("text"),
        "boolean" => json!(true),
        _ if schema["type"] == "integer" || schema["x-kubernetes-int-or-string"] == true => json!(3),
        _ => json!({"any": ["thing"]}),
    }
}

/// Drops the rules that no one object could meet with all its fields set. They can refuse a field, but not lose it.
fn relax(schema: &mut Value) {
    match schema {
        Value::Object(map) => {
            map.retain(|key, value| key != "x-kubernetes-validations" && !(key == "pattern" && value.is_string()));
            map.values_mut().for_each(relax);
        }
        Value::Array(list) => list.iter_mut().for_each(relax),
        _ => {}
    }
}

#[test]
fn every_field_round_trips_through_every_served_version() {
    let fleet = Fleet::bare(0);
    let hub = &fleet.hub;
    let mut round_trips = 0;
    for file in std::fs::read_dir(repository().join("config/crd")).unwrap() {
        let mut definition = yaml(&std::fs::read_to_string(file.unwrap().path()).unwrap());
        relax(&mut definition);
        let spec = &definition["spec"];
        let versions = items(&spec["versions"]);
        if versions.len() == 1 {
            continue;
        }
        hub.apply(&definition);
        let scope = if spec["scope"] == "Namespaced" { "/namespaces/default" } else { "" };
        let api_version = |version: &Value| format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        let path =
            |version: &Value| format!("/apis/{}{scope}/{}", api_version(version), text(&spec["names"]["plural"]));
        for written_as in versions {
            let name = text(&written_as["name"]);
            let content = filled(&written_as["schema"]["openAPIV3Schema"]);
            let mut object = content.clone();
            object["apiVersion"] = json!(api_version(written_as));
            object["kind"] = spec["names"]["kind"].clone();
            object["metadata"] = json!({"name": name});
            let create = || hub.try_request("POST", &path(written_as), &object);
            let served = |result: &Result<Value, Refusal>| !result.as_ref().is_err_and(|refusal| refusal.code == 404);
            let mut created = eventually("the kind to be served", create, served).unwrap();
            object["metadata"] = created["metadata"].take();
            if content["status"].is_object() {
                hub.try_request("PUT", &format!("{}/{name}/status", path(written_as)), &object).unwrap();
            }
            for through in versions {
                let path = format!("{}/{name}", path(through));
                let read = hub.try_request("GET", &path, &Value::Null).unwrap();
                let mut rewritten = hub.try_request("PUT", &path, &read).unwrap();
                rewritten
                    .as_object_mut()
                    .unwrap()
                    .retain(|key, _| !["apiVersion", "kind", "metadata"].contains(&&**key));
                assert_eq!(rewritten, content, "{path}");
                round_trips += 1;
            }
        }
    }
    assert!(round_trips > 100, "only {round_trips} round trips");
}
