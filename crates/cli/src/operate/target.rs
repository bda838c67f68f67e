//! Arguments that several commands share, and the edits that they make.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fleetpost_api::kinds::{CLUSTER_PLACEMENT, FleetObject, Kind, PLACEMENT};
use fleetpost_api::reference::Name;
use fleetpost_core::labels::check_dns_subdomain;
use fleetpost_runtime::client::{api, status_code};
use jiff::SignedDuration;
use kube::Client;
use kube::api::{Patch, PatchParams};
use serde_json::Value;

use crate::connection::Connection;

#[derive(clap::Args)]
pub struct Target {
    /// A ClusterResourcePlacement or, with --namespace, a ResourcePlacement; crp/NAME and rp/NAME say which
    #[arg(value_name = "PLACEMENT")]
    placement: String,
    #[command(flatten)]
    connection: Connection,
}

impl Target {
    pub async fn connect(&self) -> Result<(Client, Name)> {
        let client = self.connection.client().await?;
        let name = placement_name(&self.placement, &self.connection, &client)?;
        Ok((client, name))
    }
}

/// Whether `word` is one of kubectl's spellings of the kind.
pub fn spells(word: &str, kind: &Kind) -> bool {
    let word = word.strip_suffix(kind.group).and_then(|word| word.strip_suffix('.')).unwrap_or(word);
    [kind.name, kind.plural].iter().chain(kind.short_names).any(|spelling| spelling.eq_ignore_ascii_case(word))
}

pub fn placement_name(words: &str, connection: &Connection, client: &Client) -> Result<Name> {
    let (namespace, name) = match words.split_once('/') {
        None => (connection.namespace.as_deref(), words),
        Some((kind, name)) if spells(kind, &CLUSTER_PLACEMENT) => (None, name),
        Some((kind, name)) if spells(kind, &PLACEMENT) => (Some(client.default_namespace()), name),
        Some(_) => bail!("{words:?} is not a placement: write NAME, crp/NAME or rp/NAME, and give a namespace with -n"),
    };
    checked(namespace, name)
}

/// A name that can go into a request's path.
pub fn checked(namespace: Option<&str>, name: &str) -> Result<Name> {
    check_dns_subdomain(name).map_err(anyhow::Error::msg)?;
    Ok(Name::new(namespace, name))
}

#[derive(clap::Args, Clone, Copy)]
pub struct Timeout {
    /// How long to go on for, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration, help_heading = None)]
    timeout: Duration,
}

fn duration(text: &str) -> Result<Duration> {
    let duration = Duration::try_from(text.parse::<SignedDuration>()?).ok();
    duration.filter(|duration| !duration.is_zero()).context("it must be more than zero")
}

impl Timeout {
    /// Nothing, if the time ran out.
    pub async fn limit<T>(self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        tokio::time::timeout(self.timeout, work).await.ok().transpose()
    }

    /// For work that waits for nothing but the API server.
    pub async fn require<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.limit(work).await?.context("the hub did not answer in time")
    }
}

fn own_edit() -> PatchParams {
    PatchParams { field_manager: Some("fleetpost-cli".to_owned()), ..PatchParams::default() }
}

pub async fn merge<K: FleetObject>(client: &Client, name: &Name, changes: &Value) -> kube::Result<K> {
    api::<K>(client, name.namespace()).patch(&name.name, &own_edit(), &Patch::Merge(changes)).await
}

/// Merges in the changes that `edit` works out from the object, afresh if someone else has changed it meanwhile.
/// Changes to `status` go to that subresource.
pub async fn amend<K: FleetObject>(client: &Client, name: &Name, edit: impl Fn(&K) -> Value) -> kube::Result<K> {
    let api = api::<K>(client, name.namespace());
    loop {
        let object = api.get(&name.name).await?;
        let mut changes = edit(&object);
        changes["metadata"]["resourceVersion"] = object.meta().resource_version.clone().into();
        let result = match changes.get("status") {
            Some(_) => api.patch_status(&name.name, &own_edit(), &Patch::Merge(&changes)).await,
            None => merge(client, name, &changes).await,
        };
        if result.as_ref().err().and_then(status_code) != Some(409) {
            return result;
        }
    }
}
