//! This cluster's Deliveries on the hub: turning them into orders, and answering them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fleetpost_api::ObjectMeta;
use fleetpost_api::delivery::{Delivery, DeliverySpec, DeliveryState, DeliveryStatus, Record, UnreadPart};
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::part::PartRef;
use fleetpost_core::member::planner::{Order, Planner};
use fleetpost_core::salvage;
use fleetpost_runtime::backoff;
use fleetpost_runtime::client::{api, describe, lost_a_race};
use fleetpost_runtime::watch::{self, Config, Event, Lenient};
use fleetpost_runtime::write::save_status;
use futures::stream::AbortHandle;
use futures::{FutureExt, StreamExt};
use kube::Api;
use kube::api::ListParams;
use tokio::sync::Semaphore;

use crate::Agent;
use crate::parts::{self, Parts};
use crate::work::{Inbox, Message};

/// After this many refusals in a row the cluster has left the fleet, and its objects are no longer ours to mend.
const REFUSALS_OF_A_STRANGER: u32 = 4;

pub enum HubMessage {
    Event(Box<Event<Delivery>>),
    Fetched {
        name: Arc<str>,
        parts: Parts,
        unread: Vec<UnreadPart>,
    },
    Answered {
        name: Arc<str>,
        version: Option<String>,
    },
    /// Every Delivery's name, UID and generation, as the hub has just listed them.
    Census(Option<Census>),
}

type Census = BTreeMap<String, (Option<String>, Option<i64>)>;

pub struct Deliveries<'a> {
    agent: &'a Agent,
    known: HashMap<Arc<str>, Known>,
    /// Those that the listing under way has yet to mention.
    unseen: Option<HashSet<Arc<str>>>,
    refusals: u32,
    turns: Arc<Semaphore>,
}

#[derive(Default)]
struct Known {
    metadata: ObjectMeta,
    spec: DeliverySpec,
    /// Held only until the planner has the order.
    status: Option<DeliveryStatus>,
    /// Whether the planner has the order that `spec` gives.
    is_set: bool,
    parts: Parts,
    fetch: Option<AbortHandle>,
    failures: u32,
    unread: Vec<UnreadPart>,
    /// Why the Delivery cannot be decoded. `spec` is then what could be salvaged, and Pending if nothing could.
    undecodable: Option<String>,
}

fn revision(metadata: &ObjectMeta) -> Option<u64> {
    metadata.resource_version.as_deref()?.parse().ok()
}

fn current_parts(spec: &DeliverySpec) -> impl Iterator<Item = &PartRef> {
    spec.parts.iter().filter(|_| spec.state == DeliveryState::Present)
}

/// The parts whose objects are only kept from deletion.
fn upcoming_parts(spec: &DeliverySpec) -> impl Iterator<Item = &PartRef> {
    spec.parts.iter().filter(|_| spec.state == DeliveryState::Pending).chain(spec.upcoming.as_deref())
}

impl Known {
    fn order(&mut self, name: &Arc<str>) -> Order {
        let status = if self.unread.is_empty() { self.status.take() } else { self.status.clone() };
        let items = |part: &PartRef| self.parts.get(&part.digest).into_iter().flat_map(|items| items.iter().cloned());
        let (current, upcoming) =
            (current_parts(&self.spec).flat_map(items), upcoming_parts(&self.spec).flat_map(items));
        let base = Order { name: name.clone(), spec: self.spec.clone(), status, ..Order::default() };
        match &self.undecodable {
            None => Order {
                uid: self.metadata.uid.clone().unwrap_or_default(),
                items: current.collect(),
                upcoming: upcoming.collect(),
                error: self.unread.first().map(|part| part.message.clone()),
                unread_parts: self.unread.clone(),
                ..base
            },
            // Without its policy nothing can be applied, so its objects are only kept from deletion.
            Some(cause) => Order {
                upcoming: current.chain(upcoming).collect(),
                error: Some(cause.clone()),
                is_undecodable: true,
                names_everything: self.spec.state == DeliveryState::Present && self.unread.is_empty(),
                ..base
            },
        }
    }
}

impl<'a> Deliveries<'a> {
    pub fn watch(agent: &'a Agent, inbox: &mut Inbox<'a>) -> Self {
        let api = Api::namespaced_with(agent.hub.clone(), &agent.namespace, &Delivery::kind_in(Some(&agent.namespace)));
        let events = watch::watch(api, Config::default().page_size(100));
        inbox.follow(events.map(|event| Message::Hub(HubMessage::Event(Box::new(event)))));
        agent.facts.send_modify(|facts| facts.answered_namespaces.clear());
        Self { agent, known: HashMap::new(), unseen: None, refusals: 0, turns: Arc::new(Semaphore::new(parts::WIDTH)) }
    }

    pub fn handle(&mut self, message: HubMessage, planner: &mut Planner, inbox: &mut Inbox<'a>) {
        match message {
            HubMessage::Event(event) => self.observe(*event, planner, inbox),
            HubMessage::Fetched { name, parts, unread } => self.give_order(&name, parts, unread, planner, inbox),
            HubMessage::Answered { name, version } => {
                let written = ObjectMeta { resource_version: version, ..ObjectMeta::default() };
                planner.finish_answer(&name, written.resource_version.is_some());
                if let Some(known) =
                    self.known.get_mut(&name).filter(|known| revision(&known.metadata) < revision(&written))
                {
                    known.metadata.resource_version = written.resource_version;
                }
            }
            HubMessage::Census(listed) => {
                planner.finish_confirm(listed == Some(census(self.known.values().map(|known| &known.metadata))))
            }
        }
    }

    fn observe(&mut self, event: Event<Delivery>, planner: &mut Planner, inbox: &mut Inbox<'a>) {
        match event {
            Event::Listing => self.unseen = Some(self.known.keys().cloned().collect()),
            Event::Listed => {
                for name in self.unseen.take().unwrap_or_default() {
                    self.remove(&name, planner);
                }
                self.refusals = 0;
                self.agent.probes.set_ready();
                planner.set_listed(true);
            }
            Event::Present(delivery) => self.update(delivery, planner, inbox),
            Event::Deleted(delivery) => self.remove(&kube::ResourceExt::name_any(&delivery), planner),
            Event::Failed { code, cause } => {
                planner.set_listed(false);
                self.refusals = if code == Some(403) { self.refusals + 1 } else { 0 };
                tracing::debug!(cause, "cannot watch the Deliveries; retrying");
                if self.refusals == REFUSALS_OF_A_STRANGER {
                    tracing::warn!(cause, "the hub refuses this cluster; leaving its objects as they are");
                    for name in self.known.keys().cloned().collect::<Vec<_>>() {
                        self.remove(&name, planner);
                    }
                }
            }
        }
    }

    fn remove(&mut self, name: &str, planner: &mut Planner) {
        self.known.remove(name).and_then(|known| known.fetch).inspect(|fetch| fetch.abort());
        planner.remove_order(name);
        self.agent.facts.send_if_modified(|facts| facts.note_answer(name, Box::default()));
    }

    fn update(&mut self, delivery: Lenient<Delivery>, planner: &mut Planner, inbox: &mut Inbox<'a>) {
        let (metadata, spec, status, undecodable) = match delivery.0 {
            Ok(Delivery { metadata, spec, status, .. }) => (metadata, spec, status, None),
            Err(bad) => {
                let (spec, status) = salvage::remains(&bad.json).unwrap_or_default();
                // The position moves with every write of the status.
                let cause = bad.cause.split(" at line ").next().unwrap_or_default();
                (bad.metadata, spec, status, Some(format!("the agent cannot decode its Delivery: {cause}")))
            }
        };
        let name: Arc<str> = metadata.name.as_deref().unwrap_or_default().into();
        let shown = status.as_ref().filter(|_| undecodable.is_none()).map(|it| it.available_namespaces(spec.state));
        self.agent.facts.send_if_modified(|facts| facts.note_answer(&name, shown.unwrap_or_default()));
        let is_listing = self.unseen.as_mut().map(|unseen| unseen.remove(&name)).is_some();
        let is_new = !self.known.contains_key(&name);
        let known = self.known.entry(name.clone()).or_default();
        // The echo of our own answer. A listing wins, since the hub may have been restored.
        if !is_listing && revision(&metadata).is_some() && revision(&metadata) <= revision(&known.metadata) {
            return;
        }
        let spec = DeliverySpec { record: Record::default(), ..spec };
        let is_same_order =
            !is_new && known.metadata.uid == metadata.uid && known.spec == spec && known.undecodable == undecodable;
        known.metadata = ObjectMeta { managed_fields: None, ..metadata };
        if is_same_order && known.is_set && known.unread.is_empty() {
            return planner.see_answer(&name, status);
        }
        if is_same_order && known.is_set {
            planner.see_answer(&name, status.clone());
        }
        known.status = status;
        if is_same_order {
            return;
        }
        (known.spec, known.undecodable, known.is_set, known.failures) = (spec, undecodable, false, 0);
        known.fetch.take().inspect(|fetch| fetch.abort());
        planner.announce(&name);
        self.fetch(&name, Duration::ZERO, inbox);
    }

    /// Fetches the parts that no Delivery has yet.
    fn fetch(&mut self, name: &Arc<str>, delay: Duration, inbox: &mut Inbox<'a>) {
        let Some(known) = self.known.get(name) else { return };
        let (mut held, mut missing) = (Parts::new(), Vec::new());
        for part in current_parts(&known.spec).chain(upcoming_parts(&known.spec)) {
            match self.known.values().find_map(|other| other.parts.get(&part.digest)) {
                Some(items) => drop(held.insert(part.digest.clone(), items.clone())),
                None => missing.push(part.clone()),
            }
        }
        let (hub, turns, delivery) = (&self.agent.hub, self.turns.clone(), name.clone());
        let fetched = async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let (mut parts, unread) = parts::fetch_all(hub, &turns, missing).await;
            parts.extend(held);
            Message::Hub(HubMessage::Fetched { name: delivery, parts, unread })
        };
        let fetch = inbox.follow(fetched.into_stream());
        self.known.entry(name.clone()).or_default().fetch = Some(fetch);
    }

    fn give_order(
        &mut self,
        name: &Arc<str>,
        parts: Parts,
        unread: Vec<UnreadPart>,
        planner: &mut Planner,
        inbox: &mut Inbox<'a>,
    ) {
        let Some(known) = self.known.get_mut(name) else { return };
        let is_news = !known.is_set || known.unread != unread;
        (known.parts, known.unread, known.is_set) = (parts, unread, true);
        if is_news {
            let order = known.order(name);
            let (sequence, state) = (order.spec.sequence, format!("{:?}", order.spec.state));
            let (placement, error) = (&order.spec.placement, &order.error);
            tracing::info!(delivery = %name, %placement, sequence, state, error, "taking an order");
            if order.is_undecodable {
                tracing::error!(delivery = %name, error, "its objects are neither updated nor mended");
            }
            planner.set_order(order);
        }
        if !known.unread.is_empty() {
            known.failures += 1;
            let delay = backoff::delay(known.failures, Duration::from_millis(500), Duration::from_secs(30));
            self.fetch(name, delay, inbox);
        }
    }

    pub fn answer(&mut self, name: Arc<str>, status: DeliveryStatus, inbox: &mut Inbox<'a>) {
        let metadata = self.known.get(&name).map(|known| known.metadata.clone()).unwrap_or_default();
        let (hub, turns) = (&self.agent.hub, self.turns.clone());
        inbox.expect(async move {
            let _turn = turns.acquire().await;
            let saved = save_status::<Delivery>(hub, &metadata, &status).await.inspect_err(|error| {
                if !lost_a_race(error) {
                    tracing::warn!(delivery = %name, cause = describe(error), "cannot write a status; retrying");
                }
            });
            let version = saved.ok().and_then(|saved| saved.metadata.resource_version);
            Message::Hub(HubMessage::Answered { name, version })
        });
    }

    pub fn confirm(&self, inbox: &mut Inbox<'a>) {
        let deliveries = api::<Delivery>(&self.agent.hub, Some(&self.agent.namespace));
        inbox.expect(async move {
            let listed = deliveries.list_metadata(&ListParams::default()).await.ok();
            Message::Hub(HubMessage::Census(listed.map(|list| census(list.iter().map(|delivery| &delivery.metadata)))))
        });
    }
}

fn census<'a>(deliveries: impl Iterator<Item = &'a ObjectMeta>) -> Census {
    let entry = |metadata: &ObjectMeta| {
        (metadata.name.clone().unwrap_or_default(), (metadata.uid.clone(), metadata.generation))
    };
    deliveries.map(entry).collect()
}
