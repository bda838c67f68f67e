//! Whether a member cluster has joined and can be heard, and what the hub says of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fleetpost_api::condition::{self, Conditions, Truth, whole_seconds};
use fleetpost_api::member::{
    AgentStatus, HEALTHY, JOINED, MemberCluster, MemberClusterStatus, MemberReportStatus, NAMESPACES_COLLECTED,
    READY_TO_JOIN,
};
use fleetpost_api::names::{annotation, label, property};
use fleetpost_api::profile::{ProfileStatus, ProfileVersion};
use fleetpost_api::{Condition, Time};
use jiff::{SignedDuration, Timestamp};

use crate::schedule::Cluster;

/// How long an agent leaves a namespace that it has placed to its Delivery's status, which saves a report for each.
pub const NAMESPACE_REPORT_DELAY: Duration = Duration::from_secs(10);

/// How long a member may go unheard before it is silent: three heartbeats, and never so short that one slow request
/// is enough.
pub fn patience(member: &MemberCluster) -> SignedDuration {
    SignedDuration::from_secs((i64::from(member.spec.heartbeat_period_seconds) * 3).max(5))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Its namespace and rights on the hub are not in place.
    Unprepared(String),
    Awaited,
    Refused(String),
    Heard,
    /// `cause` is the agent's own, if it is heard but cannot work.
    Silent {
        since: Timestamp,
        cause: Option<String>,
    },
}

/// What the hub knows of a prepared member.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub report: Option<&'a MemberReportStatus>,
    /// The cluster that the name is bound to.
    pub bound_to: Option<&'a str>,
    /// Another member that is bound to the cluster that reports.
    pub namesake: Option<&'a str>,
    pub last_heard: Option<Timestamp>,
}

pub fn standing(member: &MemberCluster, evidence: Evidence<'_>, now: Timestamp) -> Standing {
    let Some(report) = evidence.report else { return Standing::Awaited };
    match (evidence.bound_to, evidence.namesake, evidence.last_heard) {
        (None, Some(other), _) => Standing::Refused(format!("The same cluster has already joined as {other}")),
        (Some(bound), ..) if bound != report.cluster_id => Standing::Refused(format!(
            "The name is bound to the cluster {bound}, but {} reports under it. To rebind it, run `fleetpost join --replace`, or delete and recreate the MemberCluster",
            report.cluster_id
        )),
        (.., None) if member.status.as_ref().is_none_or(|status| !condition::is(&status.conditions, JOINED, true)) => {
            Standing::Awaited
        }
        (.., Some(heard)) if now < heard + patience(member) && report.error.is_none() => Standing::Heard,
        (.., heard) => {
            // An agent that cannot work still renews its Lease, so the time is that of the first such report.
            let unhealthy = member
                .status
                .as_ref()
                .and_then(|status| condition::find(&status.conditions, HEALTHY))
                .filter(|healthy| healthy.status == "False");
            let since = unhealthy.map(|unhealthy| unhealthy.last_transition_time.0).into_iter().chain(heard).min();
            Standing::Silent { since: whole_seconds(since.unwrap_or(now)).0, cause: report.error.clone() }
        }
    }
}

/// Whether someone has ordered every placement withdrawn from this very member.
pub fn is_emptying(member: &MemberCluster) -> bool {
    let order = member.metadata.annotations.as_ref().and_then(|annotations| annotations.get(annotation::WITHDRAW));
    order.is_some() && order == member.metadata.uid.as_ref()
}

/// The member as the scheduler sees it.
pub fn cluster(member: &MemberCluster, report: Option<&MemberReportStatus>, standing: &Standing) -> Cluster {
    let name = member.metadata.name.clone().unwrap_or_default();
    let mut labels = member.metadata.labels.clone().unwrap_or_default();
    labels.insert(label::MEMBER_NAME.to_owned(), name.clone());
    let reported = report.iter().flat_map(|report| &report.properties);
    let mut properties: BTreeMap<_, _> =
        reported.map(|(name, property)| (name.clone(), property.value.clone())).collect();
    if let Some(usage) = report.and_then(|report| report.resource_usage.as_ref()) {
        for (measure, resources) in
            [("total", &usage.capacity), ("allocatable", &usage.allocatable), ("available", &usage.available)]
        {
            let named = resources.iter().map(|(resource, amount)| {
                (format!("{}{measure}-{resource}", property::RESOURCE_PREFIX), amount.clone())
            });
            properties.extend(named);
        }
    }
    let ineligible = match standing {
        _ if is_emptying(member) => Some("it is leaving the fleet"),
        Standing::Heard => None,
        Standing::Silent { .. } => Some("it is silent"),
        _ => Some("it has not joined"),
    };
    Cluster {
        name,
        labels,
        taints: member.spec.taints.clone(),
        properties,
        namespaces: report
            .and_then(|report| report.namespaces.as_ref())
            .map(|names| Arc::new(names.iter().cloned().collect())),
        ineligible: ineligible.map(str::to_owned),
    }
}

/// The member as the hub last recorded it: as the scheduler sees it, and since when it has not been heard.
pub fn recorded(member: &MemberCluster) -> (Cluster, Option<Timestamp>) {
    let status = member.status.clone().unwrap_or_default();
    let born = member.metadata.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |born| born.0);
    let heard = status.agent_status.first().and_then(|agent| agent.last_received_heartbeat.as_ref());
    let since = heard.map_or(born, |heard| heard.0);
    let standing = match [JOINED, HEALTHY].map(|type_| condition::is(&status.conditions, type_, true)) {
        [true, true] => Standing::Heard,
        [true, false] => Standing::Silent { since, cause: None },
        [false, _] => Standing::Awaited,
    };
    let collected = condition::is(&status.conditions, NAMESPACES_COLLECTED, true);
    let report = MemberReportStatus {
        properties: status.properties,
        resource_usage: status.resource_usage,
        namespaces: collected.then(|| status.namespaces.into_keys().collect()),
        ..MemberReportStatus::default()
    };
    (cluster(member, Some(&report), &standing), (standing != Standing::Heard).then_some(since))
}

pub fn status(
    member: &MemberCluster,
    standing: &Standing,
    evidence: Evidence<'_>,
    now: Timestamp,
) -> MemberClusterStatus {
    let previous = member.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&previous.conditions, member.metadata.generation, now);
    match standing {
        Standing::Unprepared(cause) => conditions.set(READY_TO_JOIN, false, "MemberClusterNotReadyToJoin", cause),
        _ => conditions.set(READY_TO_JOIN, true, "MemberClusterReadyToJoin", ""),
    };
    match standing {
        Standing::Heard | Standing::Silent { .. } => conditions.set(JOINED, true, "MemberClusterJoined", ""),
        Standing::Refused(cause) => conditions.set(JOINED, false, "MemberClusterJoinRefused", cause),
        _ => {
            conditions.set(JOINED, Truth::Unknown, "MemberClusterJoinStateUnknown", "The agent has not been heard from")
        }
    };
    match standing {
        Standing::Heard => conditions.set(HEALTHY, true, "MemberAgentHeartbeatReceived", ""),
        Standing::Silent { cause: Some(cause), .. } => {
            conditions.set(HEALTHY, false, "MemberClusterAPIServerUnhealthy", cause)
        }
        Standing::Silent { since, .. } => {
            conditions.set(HEALTHY, Truth::Unknown, "MemberAgentHeartbeatLost", format!("Last heard from at {since}"))
        }
        _ => conditions.set(HEALTHY, Truth::Unknown, "MemberAgentReportedNoStatus", ""),
    };
    let joined = matches!(standing, Standing::Heard | Standing::Silent { .. });
    let Some(report) = evidence.report.filter(|_| joined) else {
        return MemberClusterStatus {
            conditions: conditions.finish(),
            cluster_id: evidence.bound_to.map(str::to_owned),
            ..Default::default()
        };
    };
    match report.namespaces {
        Some(_) => conditions.set(NAMESPACES_COLLECTED, true, "Succeeded", ""),
        None => conditions.set(NAMESPACES_COLLECTED, false, "Degraded", "The agent does not report its namespaces"),
    };
    let conditions = conditions.finish();

    // A heartbeat alone must not cause a write.
    let health = |conditions: &[Condition]| condition::find(conditions, HEALTHY).map(|healthy| healthy.status.clone());
    let recorded = previous.agent_status.first().and_then(|agent| agent.last_received_heartbeat.clone());
    let recorded: Option<Time> = recorded.filter(|_| health(&previous.conditions) == health(&conditions));
    let agent = AgentStatus {
        type_: "MemberAgent".to_owned(),
        conditions: conditions
            .iter()
            .filter(|condition| [JOINED, HEALTHY].contains(&condition.type_.as_str()))
            .cloned()
            .collect(),
        last_received_heartbeat: recorded.or(evidence.last_heard.map(whole_seconds)),
    };
    MemberClusterStatus {
        conditions,
        cluster_id: Some(report.cluster_id.clone()),
        properties: report.properties.clone(),
        resource_usage: report.resource_usage.clone(),
        namespaces: report.namespaces.iter().flatten().map(|name| (name.clone(), String::new())).collect(),
        agent_status: vec![agent],
        leftovers: report.leftovers.clone(),
        leftover_count: report.leftover_count.filter(|count| *count > 0),
    }
}

/// The status of the member's ClusterProfile.
pub fn profile(member: &MemberClusterStatus) -> ProfileStatus {
    let healthy = condition::find(&member.conditions, HEALTHY).map(|healthy| {
        let is_healthy = healthy.status == "True";
        Condition {
            type_: "ControlPlaneHealthy".to_owned(),
            status: Truth::from(is_healthy).as_str().to_owned(),
            reason: if is_healthy { "MemberClusterAPIServerHealthy".to_owned() } else { healthy.reason.clone() },
            observed_generation: None,
            ..healthy.clone()
        }
    });
    let version = member.properties.get(property::KUBERNETES_VERSION);
    ProfileStatus {
        conditions: healthy.into_iter().collect(),
        version: version.map(|version| ProfileVersion { kubernetes: Some(version.value.clone()) }),
        properties: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn member() -> MemberCluster {
        let mut member = MemberCluster::default();
        member.spec.heartbeat_period_seconds = 10;
        member
    }

    #[test]
    fn a_name_and_a_cluster_are_bound_to_each_other_and_silence_follows_three_heartbeats() {
        let report = MemberReportStatus { cluster_id: "a".into(), ..MemberReportStatus::default() };
        let cases = [
            (None, None, None, "Awaited"),
            (None, None, Some(100), "Heard"),
            (Some("a"), None, Some(71), "Heard"),
            (Some("a"), None, Some(70), "Silent"),
            (Some("b"), None, Some(100), "Refused"),
            (None, Some("twin"), Some(100), "Refused"),
        ];
        for (bound_to, namesake, heard, expected) in cases {
            let evidence = Evidence { report: Some(&report), bound_to, namesake, last_heard: heard.map(at) };
            let standing = standing(&member(), evidence, at(100));
            assert!(format!("{standing:?}").starts_with(expected), "{standing:?} is not {expected}");
        }
    }

    #[test]
    fn the_status_records_all_that_the_scheduler_sees() {
        let report =
            serde_json::json!({"clusterId": "a", "namespaces": ["shop"], "properties": {"zone": {"value": "1"}}});
        let (mut member, report) = (member(), serde_json::from_value(report).unwrap());
        for (standing, silent) in
            [(Standing::Heard, None), (Standing::Silent { since: at(9), cause: None }, Some(at(9)))]
        {
            let evidence = Evidence { report: Some(&report), bound_to: None, namesake: None, last_heard: Some(at(9)) };
            member.status = Some(status(&member, &standing, evidence, at(50)));
            assert_eq!(recorded(&member), (cluster(&member, Some(&report), &standing), silent));
        }
    }

    #[test]
    fn a_heartbeat_changes_no_status() {
        let (mut member, report) = (member(), MemberReportStatus::default());
        let evidence =
            |heard| Evidence { report: Some(&report), bound_to: None, namesake: None, last_heard: Some(at(heard)) };
        member.status = Some(status(&member, &Standing::Heard, evidence(1), at(1)));
        assert_eq!(member.status, Some(status(&member, &Standing::Heard, evidence(50), at(50))));
    }
}
