//! Membership: joining, heartbeats and leaving.

mod access;
mod namespaces;
mod news;
mod roster;

use std::sync::Arc;

use dashmap::DashMap;
use fleetpost_api::ObjectMeta;
use fleetpost_api::condition;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::member::{MemberCluster, MemberClusterStatus, MemberReport, MemberReportSpec, NAMESPACES_COLLECTED};
use fleetpost_api::names::{
    AGENT_OBJECT, MEMBER_NAMESPACE_PREFIX, SYSTEM_NAMESPACE, annotation, label, member_namespace,
};
use fleetpost_api::profile::{ClusterManager, ClusterProfile, ProfileSpec};
use fleetpost_api::reference::Name;
use fleetpost_core::membership::{self, Evidence, Standing};
use fleetpost_runtime::cache::{Cache, Change};
use fleetpost_runtime::queue::Outcome;
use fleetpost_runtime::watch::{Config, named};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::runtime::events::EventType;
use kube::{Api, Client, ResourceExt};
pub use namespaces::note_namespaces;
pub use roster::{Presence, Roster};
use serde_json::json;

use crate::coalesce::{self, Due, time_until};
use crate::state::{Hub, Store};
use crate::watches::Watches;

const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
const MANAGER: &str = "Fleetpost";

pub struct Members {
    pub clusters: Store<MemberCluster>,
    reports: Store<MemberReport>,
    profiles: Store<ClusterProfile>,
    leases: Cache<Lease>,
    pub access: access::Caches,
    /// When each agent was last heard, by the hub's clock.
    pub heartbeats: DashMap<String, Timestamp>,
    status_due: DashMap<String, Due>,
    sightings: namespaces::Sightings,
    pub roster: roster::Register,
    /// Held while a name is bound to a cluster, so that two names cannot both take one.
    binding: tokio::sync::Mutex<()>,
}

impl Members {
    pub fn new(client: &Client) -> Self {
        Self {
            clusters: Store::new(client, Cache::default),
            reports: Store::new(client, Cache::default),
            profiles: Store::new(client, Cache::default),
            leases: Cache::trimming(use_server_time),
            access: access::Caches::default(),
            heartbeats: DashMap::new(),
            status_due: DashMap::new(),
            sightings: namespaces::Sightings::default(),
            roster: roster::Register::default(),
            binding: tokio::sync::Mutex::default(),
        }
    }
}

/// A member's clock may be anywhere. The API server stamps each manager's last change with its own.
fn use_server_time(lease: &mut Lease) {
    let stamped = lease.metadata.managed_fields.iter().flatten().filter_map(|entry| entry.time.as_ref()).max();
    if let Some((spec, stamped)) = lease.spec.as_mut().zip(stamped) {
        spec.renew_time = Some(fleetpost_api::MicroTime(stamped.0));
    }
}

/// The member in whose hub namespace an object is.
fn owner(metadata: &ObjectMeta) -> Option<&str> {
    metadata.namespace.as_deref()?.strip_prefix(MEMBER_NAMESPACE_PREFIX)
}

pub fn watch(watches: &mut Watches) {
    fn wake_namesake<K>(hub: &Hub, change: Change<'_, K>) {
        hub.queues.members.add(Name::of(change.metadata).name);
    }
    watches.own(|hub| &hub.members.clusters, wake_namesake);
    watches.own(|hub| &hub.members.profiles, wake_namesake);
    watches.own(
        |hub| &hub.members.reports,
        |hub, change| owner(change.metadata).iter().for_each(|name| hub.queues.members.add((*name).to_owned())),
    );
    let leases = Api::all(watches.hub().client.clone());
    watches.follow(|hub| &hub.members.leases, leases, Config::default().fields(&named(AGENT_OBJECT)), on_heartbeat);
    access::watch(watches);
}

fn on_heartbeat(hub: &Hub, change: Change<'_, Lease>) {
    let Some(name) = owner(change.metadata) else { return };
    let Some(renewed) = change.new.and_then(|lease| lease.spec.as_ref()?.renew_time.as_ref()) else {
        hub.members.heartbeats.remove(name);
        return;
    };
    let (leases, now) = (&hub.members.leases, Timestamp::now());
    let is_live = leases.is_listed() && leases.failure().is_none();
    hub.members.heartbeats.insert(name.to_owned(), if is_live { now } else { renewed.0.min(now) });
    // A member that is heard already has a timer for the end of the hub's patience.
    if !hub.members.roster.is_heard(name) {
        hub.queues.members.add(name.to_owned());
    }
}

/// Fills the roster before any placement reads it.
pub fn assess_all(hub: &Hub) {
    hub.members.clusters.all().iter().for_each(|member| drop(assess(hub, member, Timestamp::now())));
}

struct Assessment {
    standing: Standing,
    status: MemberClusterStatus,
    last_heard: Option<Timestamp>,
}

fn report_of(hub: &Hub, name: &str) -> Option<Arc<MemberReport>> {
    hub.members.reports.get(&Name::new(Some(&member_namespace(name)), AGENT_OBJECT))
}

/// Judges a member from the caches, and enters it in the roster.
fn assess(hub: &Hub, member: &MemberCluster, now: Timestamp) -> Assessment {
    let name = Name::of(&member.metadata).name;
    let obstacle = access::obstacle(hub, member);
    let report = report_of(hub, &name).filter(|_| obstacle.is_none());
    let reported = report.as_ref().and_then(|report| report.status.as_ref());
    let bound_to = report.as_ref().and_then(|report| report.spec.cluster_id.as_deref());
    let namesake = reported.filter(|_| bound_to.is_none()).and_then(|reported| {
        let is_bound = |other: &&Arc<MemberReport>| other.spec.cluster_id.as_ref() == Some(&reported.cluster_id);
        let is_member = |name: &&str| hub.members.clusters.get(&Name::new(None, name)).is_some();
        hub.members
            .reports
            .all()
            .iter()
            .filter(is_bound)
            .filter_map(|other| owner(&other.metadata))
            .find(is_member)
            .map(str::to_owned)
    });
    let last_heard = hub.members.heartbeats.get(&name).map(|heard| *heard);
    let evidence = Evidence { report: reported, bound_to, namesake: namesake.as_deref(), last_heard };
    let standing = obstacle.map_or_else(|| membership::standing(member, evidence, now), Standing::Unprepared);
    let presence = match &standing {
        Standing::Unprepared(_) => None,
        Standing::Heard => Some(None),
        Standing::Silent { since, .. } => Some(Some(*since)),
        Standing::Awaited | Standing::Refused(_) => {
            Some(member.metadata.creation_timestamp.as_ref().map(|born| born.0))
        }
    };
    let presence = presence.map(|silent_since| Presence {
        cluster: Arc::new(membership::cluster(member, reported, &standing)),
        silent_since,
        patience: membership::patience(member),
        is_emptying: membership::is_emptying(member),
    });
    roster::enter(hub, &name, presence);
    Assessment { status: membership::status(member, &standing, evidence, now), standing, last_heard }
}

pub async fn reconcile(hub: Arc<Hub>, name: String) -> Outcome {
    let members = &hub.members;
    let Some(mut member) =
        members.clusters.get(&Name::new(None, &name)).filter(|member| member.metadata.deletion_timestamp.is_none())
    else {
        return leave(&hub, &name).await;
    };
    // Silence must reach the placements even while writes fail.
    let was_heard = members.roster.is_heard(&name);
    assess(&hub, &member, Timestamp::now());
    if member.metadata.labels.as_ref().and_then(|labels| labels.get(label::MEMBER_NAME)) != Some(&name) {
        member =
            members.clusters.patch_metadata(&member.metadata, json!({"labels": {label::MEMBER_NAME: name}})).await?;
    }
    if access::grant(&hub, &member).await? {
        settle_report(&hub, &member).await?;
    }
    let Assessment { standing, mut status, last_heard } = assess(&hub, &member, Timestamp::now());
    let placed = namespaces::placed_on(&hub, &name);
    if condition::is(&status.conditions, NAMESPACES_COLLECTED, true) {
        status.namespaces.extend(placed.into_iter().map(|name| (name, String::new())));
    }
    let status_due = write_status(&hub, &member, &status).await?;
    news::tell(&hub, &member, &standing).await;
    if let Standing::Silent { since, cause } = &standing
        && was_heard
    {
        let note = cause.clone().unwrap_or_else(|| format!("The agent was last heard from at {since}"));
        hub.tell(&*member, EventType::Warning, "ClusterSilent", &note).await;
    }
    if matches!(standing, Standing::Heard | Standing::Silent { .. }) {
        write_profile(&hub, &name, &status).await?;
    }
    let silent_at =
        last_heard.filter(|_| standing == Standing::Heard).map(|heard| heard + membership::patience(&member));
    Ok(silent_at.into_iter().chain(status_due).min().map(time_until))
}

/// Has a member's status written once news that is only for people is due.
fn report_later(hub: &Hub, name: &str) {
    let (delay, now) = (coalesce::member_interval(hub.members.heartbeats.len()), Timestamp::now());
    let due = hub.members.status_due.entry(name.to_owned()).or_default().start(now) + delay;
    hub.queues.members.add_after(name.to_owned(), time_until(due).max(coalesce::NAMESPACE_DELAY));
}

/// Returns when the status is due, if it is held back. The scheduler reads the reports themselves, so news of nothing
/// but namespaces and properties is for people, and can wait.
async fn write_status(
    hub: &Hub,
    member: &MemberCluster,
    status: &MemberClusterStatus,
) -> kube::Result<Option<Timestamp>> {
    let (members, name) = (&hub.members, Name::of(&member.metadata).name);
    let mut due = members.status_due.remove(&name).map(|(_, due)| due).unwrap_or_default();
    match &member.status {
        Some(old) if old == status => return Ok(None),
        Some(old) if (&old.conditions, &old.leftovers) == (&status.conditions, &status.leftovers) => {
            if let Some(at) = due.hold_back(coalesce::member_interval(members.heartbeats.len()), Timestamp::now()) {
                members.status_due.insert(name, due);
                return Ok(Some(at));
            }
        }
        _ => {}
    }
    members.clusters.save_status(&member.metadata, status).await.map(|_| None)
}

/// Gives the agent its settings, and binds the name: to the cluster that was joined, or else the first that reports.
async fn settle_report(hub: &Hub, member: &MemberCluster) -> anyhow::Result<()> {
    let name = Name::of(&member.metadata).name;
    let mut report = report_of(hub, &name)
        .map_or_else(|| MemberReport::new(Some(&member_namespace(&name)), AGENT_OBJECT), Arc::unwrap_or_clone);
    let mut spec =
        MemberReportSpec { heartbeat_period_seconds: member.spec.heartbeat_period_seconds, ..report.spec.clone() };
    // An order must not outlast its leftover, which may be wanted again and left over once more.
    let leftovers = report.status.as_ref().map_or(&[][..], |status| &status.leftovers);
    spec.purge.retain(|uid| leftovers.iter().any(|leftover| leftover.uid.as_ref() == Some(uid)));
    spec.cluster_id = spec.cluster_id.or_else(|| member.annotations().get(annotation::CLUSTER_ID).cloned());
    let mut _binding = None;
    if let Some(reported) = report.status.take().filter(|_| spec.cluster_id.is_none()) {
        _binding = Some(hub.members.binding.lock().await);
        if !matches!(assess(hub, member, Timestamp::now()).standing, Standing::Refused(_)) {
            spec.cluster_id = Some(reported.cluster_id);
        }
    }
    if report.spec != spec {
        hub.members.reports.save(&MemberReport { spec, ..report }).await?;
    }
    Ok(())
}

fn profile_of(hub: &Hub, name: &str) -> Option<Arc<ClusterProfile>> {
    hub.members.profiles.get(&Name::new(Some(SYSTEM_NAMESPACE), name))
}

async fn write_profile(hub: &Hub, name: &str, member: &MemberClusterStatus) -> kube::Result<()> {
    let profiles = &hub.members.profiles;
    let profile = match profile_of(hub, name) {
        Some(profile) => profile,
        None => {
            let mut profile = ClusterProfile::new(Some(SYSTEM_NAMESPACE), name);
            profile.metadata.labels = Some([(MANAGER_LABEL.to_owned(), MANAGER.to_owned())].into());
            profile.spec = ProfileSpec {
                display_name: Some(name.to_owned()),
                cluster_manager: ClusterManager { name: MANAGER.to_owned() },
            };
            profiles.save(&profile).await?
        }
    };
    let status = membership::profile(member);
    if profile.spec.cluster_manager.name == MANAGER && profile.status.as_ref() != Some(&status) {
        profiles.save_status(&profile.metadata, &status).await?;
    }
    Ok(())
}

/// Takes away a member's rights and Deliveries. It asks nothing of the agent, so a dead cluster can leave too.
async fn leave(hub: &Hub, name: &str) -> Outcome {
    roster::enter(hub, name, None);
    // Its Deliveries go with its namespace, and each one that does brings us here to forget it.
    namespaces::placed_on(hub, name);
    hub.members.status_due.remove(name);
    let profile = profile_of(hub, name).filter(|profile| profile.spec.cluster_manager.name == MANAGER);
    if profile.is_none() && !access::is_granted(hub, name) {
        return Ok(None);
    }
    let key = Name::new(None, name);
    if hub.members.clusters.live_uid(&key).await?
        != hub.members.clusters.get(&key).and_then(|member| member.metadata.uid.clone())
    {
        return Ok(Some(coalesce::START_DELAY));
    }
    if let Some(profile) = profile {
        hub.members.profiles.delete(&profile.metadata).await?;
    }
    access::revoke(hub, name).await?;
    tracing::info!(cluster = name, "member left; whatever was placed on it stays there");
    // Another name may have been refused for being the same cluster.
    let unbound = hub.members.reports.all().into_iter().filter(|report| report.spec.cluster_id.is_none());
    unbound
        .for_each(|report| owner(&report.metadata).iter().for_each(|name| hub.queues.members.add((*name).to_owned())));
    Ok(None)
}
