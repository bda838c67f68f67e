//! Writing each override's status.

use std::sync::Arc;

use fleetpost_api::reference::Name;
use fleetpost_core::fold;
use fleetpost_core::overrides::Frozen;
use fleetpost_runtime::queue::Outcome;
use jiff::Timestamp;

use crate::state::Hub;

pub async fn reconcile(hub: Arc<Hub>, name: Name) -> Outcome {
    let Some(source) = hub.overrides.get(&name) else { return Ok(None) };
    let (indexes, matches): (Vec<_>, Vec<_>) =
        hub.views.iter().filter_map(|view| view.overrides.get(&name).cloned()).unzip();
    // A placement that has yet to see this generation wakes us when it has.
    if indexes.iter().any(|index| *index != Frozen::of(&source).index) {
        return Ok(None);
    }
    let status = fold::overrides::status(&source, matches, Timestamp::now());
    if source.status.as_ref() != Some(&status) {
        hub.overrides.save_status(&source.metadata, &status).await?;
    }
    Ok(None)
}
