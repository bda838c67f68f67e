//! Events about a member's joining.

use fleetpost_api::condition;
use fleetpost_api::member::{HEALTHY, JOINED, MemberCluster};
use fleetpost_core::membership::Standing;
use kube::runtime::events::EventType::{Normal, Warning};

use crate::state::Hub;

/// `member` still has the status from before `standing`.
pub async fn tell(hub: &Hub, member: &MemberCluster, standing: &Standing) {
    let was =
        |type_, truth| member.status.as_ref().is_some_and(|status| condition::is(&status.conditions, type_, truth));
    let (type_, reason, note) = match standing {
        Standing::Heard if !was(JOINED, true) => (Normal, "MemberClusterJoined", "The agent has joined"),
        Standing::Heard if !was(HEALTHY, true) => (Normal, "ClusterHeard", "The agent is heard from again"),
        Standing::Refused(cause) if !was(JOINED, false) => (Warning, "MemberClusterJoinRefused", cause.as_str()),
        _ => return,
    };
    hub.tell(member, type_, reason, note).await;
}
