//! `fleetpost suspend` and `fleetpost resume`.

use anyhow::Result;
use fleetpost_api::placement::Placement;
use serde_json::json;

use super::edit::merge;
use super::target::Target;
use crate::output::{self, Exit};

pub async fn run(target: Target, suspend: bool) -> Result<Exit> {
    let (client, name) = target.connect().await?;
    // Removed rather than set to false, so that the object is again as its author applied it.
    let placement: Placement = merge(&client, &name, &json!({"spec": {"suspend": suspend.then_some(true)}})).await?;
    output::print(&format!("{} {name} is {}\n", placement.kind, if suspend { "suspended" } else { "resumed" }))?;
    Ok(Exit::Success)
}
