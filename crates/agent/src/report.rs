//! The MemberReport: the hub's settings coming down, and the cluster's facts going up.

use std::collections::HashSet;
use std::time::Duration;

use fleetpost_api::condition::whole_seconds;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::member::{MemberReport, MemberReportStatus, Property};
use fleetpost_api::names::{AGENT_OBJECT, property};
use fleetpost_core::member::usage;
use fleetpost_core::membership::NAMESPACE_REPORT_DELAY;
use fleetpost_runtime::cache::Cache;
use fleetpost_runtime::client::describe;
use fleetpost_runtime::watch::{Config, named};
use fleetpost_runtime::write::save_status;
use jiff::Timestamp;
use kube::Api;
use tokio::time::Instant;

use crate::facts::Facts;
use crate::{Agent, Retries};

const MOST_NAMESPACES: usize = 5000;
/// The least time between two writes.
const COALESCE: Duration = Duration::from_secs(2);
/// The least time between two looks at the facts, each of which sums all pods.
const BREATHER: Duration = Duration::from_millis(50);
/// How long the first report waits for all the facts, so that the cluster is not scheduled without them.
const FIRST_LISTINGS: Duration = Duration::from_secs(10);

pub async fn follow(agent: &Agent) {
    let api = Api::namespaced_with(agent.hub.clone(), &agent.namespace, &MemberReport::kind_in(Some(&agent.namespace)));
    let config = Config::default().fields(&named(AGENT_OBJECT));
    let cache = Cache::<MemberReport>::default();
    cache.follow(api, config, |change| drop(agent.report.send_replace(change.new.cloned()))).await;
}

/// The hub's orders to purge, each time that they change.
pub fn purges(agent: &Agent) -> impl futures::Stream<Item = Vec<String>> + use<> {
    let ordered =
        |report: &Option<MemberReport>| report.as_ref().map(|report| report.spec.purge.clone()).unwrap_or_default();
    futures::stream::unfold((agent.report.subscribe(), Vec::new()), move |(mut report, last)| async move {
        let next = ordered(&*report.wait_for(|report| ordered(report) != last).await.ok()?);
        Some((next.clone(), (report, next)))
    })
}

pub async fn publish(agent: &Agent) {
    let (mut facts, mut reports) = (agent.facts.subscribe(), agent.report.subscribe());
    let is_listed = |facts: &Facts| facts.nodes.is_some() && facts.pods.is_some() && facts.namespaces.is_some();
    let _ = tokio::time::timeout(FIRST_LISTINGS, facts.wait_for(is_listed)).await;
    let (mut retries, mut due) = (Retries::default(), None::<Instant>);
    loop {
        let report = reports.borrow_and_update().clone();
        let news = report.and_then(|report| {
            let facts = facts.borrow_and_update();
            let status = status(&agent.cluster_id, &facts, report.status.clone());
            Some((patience(&facts, report.status, &status)?, report.metadata, status))
        });
        due = news
            .as_ref()
            .map(|(patience, ..)| Instant::now() + *patience)
            .map(|latest| due.map_or(latest, |due| latest.min(due)));
        let change = news.filter(|_| due.take_if(|due| *due <= Instant::now()).is_some());
        let pause = match change {
            None => BREATHER,
            Some((_, metadata, status)) => match save_status::<MemberReport>(&agent.hub, &metadata, &status).await {
                Ok(_) => COALESCE,
                Err(error) => {
                    retries.pause("cannot write the MemberReport", describe(&error)).await;
                    continue;
                }
            },
        };
        retries = Retries::default();
        tokio::time::sleep(pause).await;
        tokio::select! {
            _ = facts.changed() => {}
            _ = reports.changed() => {}
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
    }
}

/// How long a status may wait. Nothing means that the hub knows all that is in it.
fn patience(facts: &Facts, reported: Option<MemberReportStatus>, status: &MemberReportStatus) -> Option<Duration> {
    let Some(mut reported) = reported else { return Some(Duration::ZERO) };
    let Some((names, placed)) = status.namespaces.as_ref().zip(facts.namespaces.as_ref()) else {
        return (reported != *status).then_some(Duration::ZERO);
    };
    let old = reported.namespaces.replace(names.clone());
    let Some(old) = old.filter(|old| reported == *status && old.iter().all(|name| placed.contains_key(&**name))) else {
        return Some(Duration::ZERO);
    };
    let told: HashSet<_> = old.iter().chain(facts.answered_namespaces.values().flatten()).map(String::as_str).collect();
    let untold = placed.iter().filter(|(name, _)| !told.contains(&***name));
    untold.map(|(_, is_placed)| if *is_placed { NAMESPACE_REPORT_DELAY } else { Duration::ZERO }).min()
}

/// What is not known yet, or has not changed materially, stays as it was reported.
fn status(cluster_id: &str, facts: &Facts, reported: Option<MemberReportStatus>) -> MemberReportStatus {
    let mut status = reported.filter(|reported| reported.cluster_id == cluster_id).unwrap_or_default();
    let now = Some(whole_seconds(Timestamp::now()));
    status.cluster_id = cluster_id.to_owned();
    status.error = facts.outage.clone().or_else(|| facts.inventory_fault.clone());
    let node_count = facts.nodes.as_ref().map(|nodes| nodes.len().to_string());
    for (name, value) in [(property::NODE_COUNT, node_count), (property::KUBERNETES_VERSION, facts.version.clone())] {
        if let Some(value) = value.filter(|value| status.properties.get(name).is_none_or(|old| old.value != *value)) {
            status.properties.insert(name.to_owned(), Property { value, observation_time: now.clone() });
        }
    }
    if let (Some(nodes), Some(pods)) = (&facts.nodes, &facts.pods)
        && let Some(mut usage) =
            usage::material_change(nodes.values().copied(), pods.values().copied(), status.resource_usage.as_ref())
    {
        usage.observation_time = now;
        status.resource_usage = Some(usage);
    }
    if let Some(namespaces) = &facts.namespaces {
        status.namespaces =
            (namespaces.len() <= MOST_NAMESPACES).then(|| namespaces.keys().map(|name| name.to_string()).collect());
        status.namespaces.iter_mut().for_each(|names| names.sort());
    }
    if let Some((leftovers, count)) = &facts.leftovers {
        status.leftovers = leftovers.clone();
        status.leftover_count = u32::try_from(*count).ok().filter(|count| *count > 0);
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_namespace_that_no_delivery_tells_of_is_worth_a_write() {
        let (now, later) = (Some(Duration::ZERO), Some(NAMESPACE_REPORT_DELAY));
        // Namespaces on the member, where capitals are placed; in the report; and in a Delivery's status.
        let cases = [
            ("a B", "a B", "", None),
            ("a B", "a", "B", None),
            ("a B", "a", "", later),
            ("a B C", "a", "B", later),
            ("a B c", "a", "", now),
            ("a", "a B", "B", now),
        ];
        for (held, reported, answered, expected) in cases {
            let names = |words: &str| words.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
            let mut facts = Facts {
                namespaces: Some(held.split(' ').map(|name| (name.into(), name.to_lowercase() != name)).collect()),
                answered_namespaces: [("delivery".into(), names(answered).into())].into(),
                ..Facts::default()
            };
            let old = MemberReportStatus { namespaces: Some(names(reported)), ..MemberReportStatus::default() };
            let judge = |facts: &Facts| patience(facts, Some(old.clone()), &status("", facts, Some(old.clone())));
            assert_eq!(judge(&facts), expected, "{held}; {reported}; {answered}");
            if facts.note_answer("delivery", Box::default()) {
                assert_eq!(judge(&facts), now, "{answered} is no longer told");
            }
            facts.outage = Some("other news".into());
            assert_eq!(judge(&facts), now);
        }
    }
}
