//! The hub's checks, made on files and without a cluster.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use fleetpost_api::envelope::Envelope;
use fleetpost_api::eviction::Budget;
use fleetpost_api::health_rule::HealthRule;
use fleetpost_api::kinds::{self, FleetObject};
use fleetpost_api::member::MemberCluster;
use fleetpost_api::overrides::Override;
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::{Name, ResourceId};
use serde::Serialize;
use serde_json::Value;

use crate::admission::{self, KeyFault, Limits, Served, Type};
use crate::known::Known;
use crate::manifest::{self, Identity};
use crate::member::health::check_rule;
use crate::select;
use crate::yaml::{Document, Lines};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: usize,
    pub severity: Severity,
    /// Empty if the document does not name one.
    pub object: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub message: String,
}

impl Finding {
    /// At the line of the field that `message` starts by naming, within `key` if the document is an envelope.
    pub fn new(document: &Document, severity: Severity, key: Option<&str>, message: String) -> Self {
        let id = ResourceId::of(&document.object);
        let lines = key.map_or(&document.lines, |key| manifest_lines(document, key));
        Self {
            file: document.file.clone(),
            line: lines.locate(&message),
            severity,
            object: if id.kind.is_empty() { String::new() } else { id.to_string().trim_end().to_owned() },
            key: key.map(str::to_owned),
            message,
        }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { file, line, severity, object, key, message } = self;
        let object = Some(format!("{object}: ")).filter(|_| !object.is_empty()).unwrap_or_default();
        let key = key.as_ref().map(|key| format!("key {key:?}: ")).unwrap_or_default();
        let severity = if *severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{file}:{line}: {severity}: {object}{key}{message}")
    }
}

fn manifest_lines<'a>(envelope: &'a Document, key: &str) -> &'a Lines {
    match envelope.object["data"].get(key) {
        Some(_) => envelope.lines.field("data").field(key),
        None => envelope.lines.field("spec").field("manifests").field(key).field("data"),
    }
}

struct Validator<'a> {
    documents: &'a [Document],
    known: Known,
    served: Served,
    /// For namespaced objects that name none.
    namespace: &'a str,
    /// By position in `documents`.
    findings: Vec<Vec<Finding>>,
}

/// The findings of each document.
pub fn validate(documents: &[Document], namespace: &str) -> Vec<Vec<Finding>> {
    let own: Vec<_> = fleetpost_api::crd::all().iter().filter_map(|crd| serde_json::to_value(crd).ok()).collect();
    let objects = || documents.iter().map(|document| &document.object).flat_map(with_wrapped);
    let known = Known::with(objects().chain(&own));
    let selectors = objects().filter_map(|object| object["spec"]["resourceSelectors"].as_array()).flatten();
    let selected = selectors.filter_map(|selector| serde_json::from_value(selector.clone()).ok());
    let types: BTreeSet<_> = objects().map(|object| Type::from(&ResourceId::of(object))).chain(selected).collect();
    let served = types.into_iter().filter_map(|type_| Some((type_.clone(), known.served(&type_)?))).collect();
    let mut validator = Validator { documents, known, served, namespace, findings: vec![Vec::new(); documents.len()] };
    let mut seen = BTreeMap::new();
    (0..documents.len()).for_each(|index| validator.object(index, &mut seen));
    validator.fleet_objects();
    validator.findings
}

/// The object, and its manifests if it is an envelope.
fn with_wrapped(object: &Value) -> Vec<&Value> {
    let id = ResourceId::of(object);
    let mut all = vec![object];
    if select::is_envelope(&id.group, &id.kind) {
        all.extend(object["data"].as_object().into_iter().flat_map(|keys| keys.values()));
        let entries = object["spec"]["manifests"].as_object().into_iter().flat_map(|keys| keys.values());
        all.extend(entries.map(|entry| &entry["data"]));
    }
    all
}

fn unknown(type_: &Type) -> String {
    format!("the kind {type_} is not built in and has no CRD in the input, so its fields are not checked")
}

impl Validator<'_> {
    fn add(&mut self, index: usize, severity: Severity, key: Option<&str>, message: String) {
        self.findings[index].push(Finding::new(&self.documents[index], severity, key, message));
    }

    fn refuse(&mut self, index: usize, faults: impl IntoIterator<Item = String>) {
        faults.into_iter().for_each(|fault| self.add(index, Severity::Error, None, fault));
    }

    /// What the hub's API server would check.
    fn object(&mut self, index: usize, seen: &mut BTreeMap<Identity, String>) {
        let document = &self.documents[index];
        let (object, id) = (&document.object, ResourceId::of(&document.object));
        if let Err(fault) = manifest::check_header(object) {
            return self.refuse(index, [fault.message]);
        }
        let identity = Identity { namespace: self.namespace_of(&id), ..Identity::of(&id) };
        if let Some(earlier) = seen.insert(identity.clone(), document.place()) {
            self.refuse(index, [format!("it is also at {earlier}")]);
        }
        if identity.is_namespace() {
            let metadata = serde_json::from_value(object["metadata"].clone()).unwrap_or_default();
            self.refuse(index, Limits::of(&metadata).err());
        }
        let type_ = Type::from(&id);
        let is_own = [kinds::PLACEMENT_GROUP, kinds::CLUSTER_GROUP, kinds::FLEETPOST_GROUP].contains(&&*id.group);
        let faults = match self.served.get(&type_) {
            Some(served) => served.openapi.iter().flat_map(|openapi| openapi.check(object)).collect::<Vec<_>>(),
            None if is_own => vec![format!("Fleetpost has no kind {type_}")],
            None => return self.add(index, Severity::Warning, None, unknown(&type_)),
        };
        let schema = self.known.defined_schema(&type_).filter(|_| is_own && faults.is_empty());
        let faults = schema.map_or(faults, |schema| rules::broken(schema, object));
        self.refuse(index, faults);
    }

    fn namespace_of(&self, id: &ResourceId) -> Option<String> {
        match self.known.is_namespaced(id) {
            Some(true) => Some(id.namespace.clone().unwrap_or_else(|| self.namespace.to_owned())),
            Some(false) => None,
            None => id.namespace.clone(),
        }
    }

    /// The documents of one of our kinds that can be decoded, each with its position.
    fn all<K: FleetObject>(&mut self) -> Vec<(usize, K)> {
        let mut all = Vec::new();
        for (index, document) in self.documents.iter().enumerate() {
            let id = ResourceId::of(&document.object);
            if Identity::of(&id).is_of::<K>() {
                match crate::yaml::decode::<K>(&document.object) {
                    Ok(mut object) => {
                        object.meta_mut().namespace = self.namespace_of(&id);
                        all.push((index, object));
                    }
                    Err(error) if self.findings[index].is_empty() => self.refuse(index, [error.to_string()]),
                    Err(_) => {}
                }
            }
        }
        all
    }

    /// What the webhook would check, if the hub held these objects and no others.
    fn fleet_objects(&mut self) {
        self.all::<Envelope>().iter().for_each(|(index, envelope)| self.envelope(*index, envelope));
        let placements = self.all::<Placement>();
        let dependencies = (placements.iter())
            .map(|(_, placement)| (Name::of(&placement.metadata), placement.dependencies().collect()))
            .collect();
        for (index, placement) in &placements {
            self.refuse(*index, admission::placement(placement));
            self.refuse(*index, admission::dependency_cycle(&Name::of(&placement.metadata), &dependencies));
            self.selectors(*index, placement);
        }
        let overrides = self.all::<Override>();
        for (index, new) in &overrides {
            let beside = overrides
                .iter()
                .filter(|(other, source)| other < index && source.metadata.namespace == new.metadata.namespace);
            let earlier: Vec<_> = beside.map(|(_, source)| source.clone()).collect();
            self.refuse(*index, admission::override_spec(new.metadata.namespace.as_deref(), &new.spec));
            self.refuse(*index, admission::override_among(new, None, &earlier));
        }
        for (index, budget) in self.all::<Budget>() {
            let guarded =
                placements.iter().filter(|(_, placement)| Name::of(&placement.metadata) == Name::of(&budget.metadata));
            self.refuse(index, guarded.flat_map(|(_, placement)| admission::budget(&budget, placement)));
        }
        for (index, member) in self.all::<MemberCluster>() {
            self.refuse(index, admission::member_cluster(&member));
        }
        for (index, rule) in self.all::<HealthRule>() {
            self.refuse(index, check_rule(&rule.spec).err());
        }
    }

    /// A fault in the `data` form is an error here, though the hub only warns of it: the key would fail on every member.
    fn envelope(&mut self, index: usize, envelope: &Envelope) {
        for KeyFault { key, message, certain } in admission::envelope_faults(envelope, &self.served) {
            let Some(entry) = envelope.entries().find(|entry| entry.key == key) else { continue };
            let severity = if certain && !entry.bypass_validation { Severity::Error } else { Severity::Warning };
            let message = if certain { message } else { unknown(&Type::from(&ResourceId::of(entry.manifest))) };
            self.add(index, severity, Some(&key), message);
        }
    }

    /// The hub may serve kinds that are unknown here.
    fn selectors(&mut self, index: usize, placement: &Placement) {
        for (position, selector) in placement.spec.resource_selectors.iter().enumerate() {
            let Some(served) = self.served.get(&Type::from(selector)) else { continue };
            let hold = select::namespace_for(placement, selector, served.namespaced).err();
            self.refuse(index, hold.map(|hold| format!("spec.resourceSelectors[{position}]: {}", hold.message)));
        }
    }
}
