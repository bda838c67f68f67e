//! Rendering a revision for one cluster: its parts, with overrides applied.

use std::sync::Arc;

use fleetpost_api::part::{FORMAT, Item, Part, PartRef};
use fleetpost_api::reference::Name;
use serde::{Deserialize, Serialize};

use crate::overrides::{self, Frozen, OverrideError};
use crate::part::{self, Encoded};
use crate::schedule::Cluster;

/// The content of the part that holds a revision's overrides, in order of application.
#[derive(Debug, Serialize, Deserialize)]
pub struct OverridesPart {
    format: u32,
    pub overrides: Vec<Frozen>,
}

impl OverridesPart {
    pub fn new(overrides: Vec<Frozen>) -> Self {
        Self { format: FORMAT, overrides }
    }
}

/// A revision, ready to be rendered for any cluster.
#[derive(Debug, Default)]
pub struct Template {
    overrides: Vec<Frozen>,
    parts: Vec<TemplatePart>,
}

#[derive(Debug)]
struct TemplatePart {
    source: PartRef,
    /// The items that some override selects, and the overrides that do.
    touched: Vec<Item>,
    selecting: Vec<usize>,
    /// The other items, which all clusters share.
    rest: Option<Arc<Encoded>>,
}

#[derive(Debug, Default)]
pub struct Rendered {
    pub parts: Vec<RenderedPart>,
    /// The labels of the overrides that took effect.
    pub overrides: Vec<Name>,
}

#[derive(Debug)]
pub struct RenderedPart {
    /// It names no Secrets if the part is yet to be stored.
    pub reference: PartRef,
    pub unstored: Option<Arc<Encoded>>,
}

impl Template {
    pub fn new(overrides: Vec<Frozen>) -> Self {
        Self { overrides, parts: Vec::new() }
    }

    /// `items` may be left out if there are no overrides.
    pub fn add(&mut self, source: PartRef, items: Vec<Item>) {
        let (touched, rest): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|item| self.overrides.iter().any(|frozen| overrides::selects(frozen, item)));
        let selects = |index: &usize| touched.iter().any(|item| overrides::selects(&self.overrides[*index], item));
        let selecting = (0..self.overrides.len()).filter(selects).collect();
        // A subset of a part that was within the limit is within it too.
        let rest = (!touched.is_empty() && !rest.is_empty()).then(|| part::encode(&Part::new(rest)).ok()).flatten();
        self.parts.push(TemplatePart { source, touched, selecting, rest: rest.map(Arc::new) });
    }

    /// Equal for clusters that render alike.
    pub fn signature(&self, cluster: &Cluster) -> String {
        overrides::signature(&self.overrides, cluster)
    }

    pub fn render(&self, cluster: &Cluster) -> Result<Rendered, OverrideError> {
        let in_effect: Vec<_> = self.overrides.iter().map(|frozen| overrides::has_rule_for(frozen, cluster)).collect();
        let mut parts = Vec::new();
        for TemplatePart { source, touched, selecting, rest } in &self.parts {
            let Some(first) = selecting.iter().find(|index| in_effect[**index]) else {
                parts.push(RenderedPart { reference: source.clone(), unstored: None });
                continue;
            };
            let (mut items, mut left_out) = (Vec::new(), Vec::new());
            for item in touched {
                match overrides::apply(&self.overrides, item, cluster)? {
                    Some(item) => items.push(item),
                    None => left_out.extend(item.source.iter().map(|source| source.key.clone())),
                }
            }
            let changed = part::encode(&Part::new(items)).map_err(|error| OverrideError {
                name: self.overrides[*first].name.clone(),
                message: format!("the patched objects cannot be stored: {error}"),
            })?;
            let derived = |encoded: Arc<Encoded>, left_out| RenderedPart {
                reference: PartRef {
                    digest: encoded.digest.clone(),
                    secrets: Vec::new(),
                    envelope: source.envelope.clone(),
                    origin: Some(source.digest.clone()),
                    left_out,
                },
                unstored: Some(encoded),
            };
            parts.extend(rest.clone().map(|rest| derived(rest, Vec::new())));
            parts.push(derived(Arc::new(changed), left_out));
        }
        let labels = self.overrides.iter().zip(in_effect).filter(|(_, in_effect)| *in_effect);
        Ok(Rendered { parts, overrides: labels.map(|(frozen, _)| frozen.label()).collect() })
    }
}

impl Rendered {
    /// Whether a cluster that holds `parts` has exactly these objects.
    pub fn is_held_in(&self, parts: &[PartRef]) -> bool {
        self.parts.iter().map(|part| &part.reference.digest).eq(parts.iter().map(|part| &part.digest))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::plain_item;

    fn cluster(name: &str, tier: &str) -> Cluster {
        Cluster { name: name.into(), labels: [("tier".into(), tier.into())].into(), ..Cluster::default() }
    }

    #[test]
    fn clusters_share_every_part_that_they_render_alike() {
        let rule = json!({
            "clusterSelector": {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"tier": "edge"}}}]},
            "jsonPatchOverrides": [{"op": "add", "path": "/data", "value": {"name": "${MEMBER-CLUSTER-NAME}"}}],
        });
        let selector = json!({"version": "v1", "kind": "ConfigMap", "name": "a"});
        let spec = json!({"resourceSelectors": [selector], "policy": {"overrideRules": [rule]}});
        let object = json!({"metadata": {"name": "o", "namespace": "app", "generation": 1}, "spec": spec});
        let mut template = Template::new(vec![Frozen::of(&serde_json::from_value(object).unwrap())]);
        let item = |name| {
            plain_item(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "app"}}))
        };
        let source = PartRef { digest: "whole".into(), ..PartRef::default() };
        template.add(source.clone(), vec![item("a"), item("b")]);

        let [core, east, west] = [cluster("c", "core"), cluster("e", "edge"), cluster("w", "edge")]
            .map(|cluster| template.render(&cluster).unwrap());
        assert!(core.is_held_in(&[source]) && core.overrides.is_empty());
        assert_eq!(east.parts[0].reference, west.parts[0].reference);
        assert_ne!(east.parts[1].reference.digest, west.parts[1].reference.digest);
        assert!(east.parts.iter().all(|part| part.reference.source_digest() == "whole"));
        assert_eq!(east.overrides, [Name::new(Some("app"), "o-0")]);
    }
}
