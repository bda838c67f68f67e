//! Helm's hooks and resource policy, in Fleetpost's terms.

use std::collections::BTreeMap;

use fleetpost_api::names::annotation::{PRUNE, RECREATE, WAVE};
use serde_json::Value;

use super::{Outcome, Wrapped};
use crate::text;

/// The waves of hooks lie this far either side of the chart's own objects, or further if a weight needs it.
const DISTANCE: i64 = 1000;

fn annotation<'a>(manifest: &'a Value, name: &str) -> Option<&'a str> {
    manifest["metadata"]["annotations"][name].as_str().map(str::trim)
}

fn hooks(manifest: &Value) -> Vec<String> {
    let listed = annotation(manifest, "helm.sh/hook").into_iter().flat_map(|hooks| hooks.split(','));
    listed.map(|hook| hook.trim().to_lowercase()).collect()
}

/// -1 for a hook that goes before the chart's own objects, and 1 for one that goes after.
fn side(hook: &str) -> Option<i64> {
    match hook {
        "pre-install" | "pre-upgrade" | "crd-install" => Some(-1),
        "post-install" | "post-upgrade" => Some(1),
        _ => None,
    }
}

/// As for Helm, one that is not a number is 0.
fn weight(manifest: &Value) -> i64 {
    annotation(manifest, "helm.sh/hook-weight").and_then(|weight| weight.parse::<i32>().ok()).map_or(0, i64::from)
}

/// The manifest's hooks, if none of them is for an install or an upgrade.
pub fn unwanted_hooks(manifest: &Value) -> Option<String> {
    let hooks = hooks(manifest);
    (!hooks.is_empty() && hooks.iter().all(|hook| side(hook).is_none())).then(|| text::list(hooks))
}

pub fn translate(by_key: &mut BTreeMap<String, Wrapped>, outcome: &mut Outcome) {
    let heaviest = by_key.values().map(|wrapped| weight(&wrapped.manifest).abs()).max().unwrap_or(0);
    let distance = DISTANCE * (1 + heaviest / DISTANCE);
    if i32::try_from(2 * distance).is_err() {
        return outcome.faults.push(format!("the hook weight {heaviest} is too large to become a wave"));
    }
    let side_of = |manifest: &Value| hooks(manifest).iter().filter_map(|hook| side(hook)).min();
    let has_early_hook = by_key.values().any(|wrapped| side_of(&wrapped.manifest) == Some(-1));
    for Wrapped { id, manifest, .. } in by_key.values_mut() {
        if annotation(manifest, "helm.sh/resource-policy").is_some_and(|policy| policy.eq_ignore_ascii_case("keep")) {
            annotate(manifest, PRUNE, "disabled");
        }
        if id.is_namespace() || id.is_definition() {
            // An early hook may live in the one or be of the other's kind.
            if has_early_hook {
                annotate(manifest, WAVE, -2 * distance);
            }
        } else if let Some(side) = side_of(manifest) {
            annotate(manifest, WAVE, side * distance + weight(manifest));
            annotate(manifest, RECREATE, "on-immutable-change");
            let hooks = hooks(manifest);
            let has = |part| hooks.iter().any(|hook| self::side(hook).is_some() && hook.contains(part));
            if !has("install") {
                outcome
                    .notices
                    .push(format!("{id} is an upgrade hook, and will also run on a cluster's first install"));
            }
            if has("pre-") && has("post-") {
                outcome.notices.push(format!("{id} is a hook for before and after, and will run only before"));
            }
        }
    }
}

/// An annotation that the author has set stays.
fn annotate(manifest: &mut Value, name: &str, value: impl ToString) {
    let slot = &mut manifest["metadata"]["annotations"][name];
    if slot.is_null() {
        *slot = value.to_string().into();
    }
}
