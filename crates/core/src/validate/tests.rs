use super::*;

fn findings(text: &str) -> Vec<String> {
    let documents = crate::yaml::read("f", text.as_bytes()).unwrap();
    validate(&documents, "default").concat().iter().map(Finding::to_string).collect()
}

#[track_caller]
fn assert_findings(text: &str, expected: &[&str]) {
    let found = findings(text);
    let fits = |(found, expected): (&String, &&str)| expected.split("...").all(|words| found.contains(words));
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(fits), "{expected:#?}\n{found:#?}");
}

#[test]
fn a_fault_in_an_envelope_has_its_key_and_the_line_of_its_field() {
    let envelope = "apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourceEnvelope
metadata: {name: e}
spec:
  manifests:
    a.yaml:
      data:
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web}
        spec:
          replica: 2
          selector: {}
          template: {spec: {containers: [{name: web, resources: {limits: {cpu: 0.5}}}]}}
    b.yaml:
      data: {apiVersion: v1, kind: Node, metadata: {name: a}}
    c.yaml:
      bypassValidation: true
      data: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: yes}}
    d.yaml:
      data: {apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}
";
    let expected = [
        "f:12: error: ResourceEnvelope e: key \"a.yaml\": spec.replica is an unknown field",
        "f:16: error...b.yaml...cluster-scoped",
        "f:19: warning...c.yaml...data.a must be of type string",
        "f:21: warning...d.yaml...has no CRD in the input",
    ];
    assert_findings(envelope, &expected);
}

#[test]
fn a_crd_in_the_input_checks_its_objects() {
    let text = "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {
      size: {type: integer, default: 1}, tags: {type: array, items: {type: string, enum: [a]}}}}}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}, size: big}
";
    assert_findings(text, &["f:12: error: Widget a: size must be of type integer"]);
}

#[test]
fn our_own_kinds_meet_their_schemas_their_rules_and_each_other() {
    let object = |kind: &str, name: &str, spec: &str| {
        format!(
            "---\n{{apiVersion: placement.kubernetes-fleet.io/v1, kind: {kind}, metadata: {{name: {name}}},\n spec: {{{spec}}}}}\n"
        )
    };
    let selector = "resourceSelectors: [{version: v1, kind: Namespace, name: web}]";
    let placement = |name, more: &str| object("ClusterResourcePlacement", name, &format!("{selector}, {more}"));
    let cases = [
        (placement("a", "policy: null"), vec![]),
        (placement("a", "polcy: {}"), vec!["f:3: error...spec.polcy is an unknown field"]),
        (placement("a", "policy: {placementType: PickN}"), vec!["f:3: error...numberOfClusters"]),
        (placement("a", "strategy: {rollingUpdate: {maxSurge: 200%}}"), vec!["maxSurge: must match"]),
        (placement("a", "strategy: {stagedStrategyName: s}"), vec!["only for the type External"]),
        (placement("a", "dependsOn: [name: b]") + &placement("b", "dependsOn: [name: a]"), vec!["cycle", "cycle"]),
        (placement("a", "") + &placement("a", ""), vec!["f:5: error...also at f:2"]),
        (object("ResourcePlacement", "a", selector), vec!["spec.resourceSelectors[0]...cluster-scoped"]),
        (object("ResourceEnvelope", "a", ""), vec!["exactly one of data and spec.manifests"]),
        (object("ResourceEnvelope", "a", "manifests: {}"), vec!["spec.manifests must be at least 1"]),
        (object("Placement", "a", ""), vec!["Fleetpost has no kind Placement"]),
        ("[1]".to_owned(), vec!["f:1: error: the manifest is not a map"]),
    ];
    for (text, expected) in cases {
        assert_findings(&text, &expected);
    }
}
