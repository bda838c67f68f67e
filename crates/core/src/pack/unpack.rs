//! Taking manifests back out of envelopes.

use std::collections::HashMap;

use fleetpost_api::envelope::Envelope;
use fleetpost_api::kinds::PLACEMENT_GROUP;
use fleetpost_api::reference::{Name, ResourceId};
use serde_json::Value;

use super::Outcome;
use super::secrets::take_values;
use crate::manifest::{self, Identity};
use crate::yaml::{self, Document};
use crate::{select, unwrap};

/// The manifests of the envelopes among `documents`, in an order in which kubectl can apply them.
pub fn unpack(documents: &[Document]) -> Outcome {
    let mut outcome = Outcome::default();
    let (mut envelopes, mut others, mut secrets) = (Vec::new(), Vec::new(), HashMap::new());
    for document in documents {
        let id = Identity::of(&ResourceId::of(&document.object));
        if select::is_envelope(&id.group, &id.kind) {
            match yaml::decode::<Envelope>(&document.object) {
                Ok(envelope) => envelopes.push((document.place(), envelope)),
                Err(error) => outcome.faults.push(format!("{}: {id}: {error}", document.place())),
            }
        } else if id.is("", "Secret") {
            match take_values(&mut document.object.clone()) {
                Ok(values) => drop(secrets.insert(Name::new(id.namespace.as_deref(), &id.name), values)),
                Err(fault) => outcome.faults.push(format!("{}: {id}: {fault}", document.place())),
            }
        } else if id.group != PLACEMENT_GROUP {
            others.push(id);
        }
    }
    if envelopes.is_empty() && outcome.faults.is_empty() {
        outcome.faults.push("the input has no envelope".into());
    }
    for (place, envelope) in &envelopes {
        for mut item in unwrap::unwrap(envelope, |name| secrets.get(name).cloned()) {
            if let Some((source, fault)) = item.source.as_ref().zip(item.fault.as_ref()) {
                let message = fault.message.replace("does not exist on the hub", "is not in the input");
                outcome.faults.push(format!("{place}: {source}: {message}"));
            }
            let metadata = item.manifest.get_mut("metadata").and_then(Value::as_object_mut);
            if let Some((metadata, namespace)) = metadata.zip(envelope.metadata.namespace.as_deref()) {
                metadata.entry("namespace").or_insert(namespace.into());
            }
            outcome.objects.push(item.manifest);
        }
    }
    outcome.notices.extend(others.iter().map(|id| format!("{id} is left out: it is not in an envelope")));
    outcome.objects.sort_by_cached_key(|object| {
        let id = ResourceId::of(object);
        (manifest::tier(&id.group, &id.kind), id)
    });
    outcome
}
