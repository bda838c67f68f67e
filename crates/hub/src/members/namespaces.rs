//! The namespaces that a member's Deliveries show it to have.

use fleetpost_api::delivery::Delivery;
use fleetpost_api::member::MemberReportStatus;
use fleetpost_api::names::member_namespace;
use fleetpost_api::reference::Name;
use fleetpost_runtime::cache::Change;

use crate::state::Hub;

fn shown(delivery: Option<&Delivery>) -> &[String] {
    delivery.and_then(|delivery| delivery.status.as_ref()).map_or(&[], |status| &status.namespaces)
}

pub fn note_namespaces(hub: &Hub, change: &Change<'_, Delivery>) {
    let Some(member) = super::owner(change.metadata) else { return };
    let (member, name) = (member.to_owned(), Name::of(change.metadata).name.into());
    let index = &hub.members.namespace_deliveries;
    if shown(change.old) != shown(change.new) || index.has(&member, &name) == shown(change.new).is_empty() {
        match shown(change.new) {
            [] => index.remove(&member, &name),
            _ => index.add(member.clone(), name),
        }
        hub.queues.members.add(member);
    }
}

/// A member's report, with the namespaces that it left to its Deliveries.
pub fn complete(hub: &Hub, member: &String, mut report: MemberReportStatus) -> MemberReportStatus {
    if let Some(namespaces) = &mut report.namespaces {
        let (cache, own) = (hub.deliveries.cache(None), member_namespace(member));
        for name in hub.members.namespace_deliveries.get(member) {
            namespaces.extend_from_slice(shown(cache.get(Some(&own), &name).as_deref()));
        }
        namespaces.sort_unstable();
        namespaces.dedup();
    }
    report
}
