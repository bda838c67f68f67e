//! Arguments that several commands share.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fleetpost_api::kinds::{CLUSTER_PLACEMENT, Kind, PLACEMENT};
use fleetpost_api::reference::Name;
use fleetpost_core::labels::check_dns_subdomain;
use kube::Client;

use crate::connection::Connection;
use crate::input::duration;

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
