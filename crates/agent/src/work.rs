//! The loop that feeds the planner and carries out its steps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fleetpost_core::manifest;
use fleetpost_core::member::inventory::{Id, Inventory};
use fleetpost_core::member::planner::{Action, Kind, Observation, Outcome, Planner, Resolution, Step, Target, Watch};
use fleetpost_core::member::refusal::{Class, Refusal};
use futures::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures::{FutureExt, Stream, StreamExt};
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::deliveries::{Deliveries, HubMessage};
use crate::store::{self, SaveError, Versions};
use crate::{Agent, Retries, metrics};

/// How many messages that are ready are taken in before planning again.
const BATCH: usize = 64;
/// More would open connections that the pool has no room to keep.
const SAVES_AT_ONCE: usize = 4;
const MOST_LEFTOVERS: usize = 200;

pub enum Message {
    Hub(HubMessage),
    Observed(Watch, Observation),
    /// A CRD of this group has changed.
    Redefined(String),
    /// The UIDs of the leftovers to delete.
    Purges(Vec<String>),
    Resolved(Kind, Result<Resolution, Refusal>),
    Saved(u32, Result<Option<String>, SaveError>),
    Acted(Id, Box<Result<Outcome, Refusal>>),
}

/// Everything that is under way. Dropping it stops it all.
#[derive(Default)]
pub struct Inbox<'a>(SelectAll<BoxStream<'a, Message>>);

impl<'a> Inbox<'a> {
    pub fn expect(&mut self, message: impl Future<Output = Message> + Send + 'a) {
        self.0.push(message.into_stream().boxed());
    }

    pub fn follow(&mut self, messages: impl Stream<Item = Message> + Send + 'a) -> AbortHandle {
        let (messages, handle) = stream::abortable(messages);
        self.0.push(messages.boxed());
        handle
    }
}

struct Work<'a> {
    agent: &'a Agent,
    planner: Planner,
    inbox: Inbox<'a>,
    deliveries: Deliveries<'a>,
    versions: Versions,
    saves: Arc<Semaphore>,
    watches: HashMap<Watch, AbortHandle>,
    watches_definitions: bool,
    is_outdated: bool,
}

pub async fn run(agent: &Agent) {
    let mut retries = Retries::default();
    loop {
        agent.probes.set_not_ready("reading the inventory and the Deliveries");
        let loaded = store::load(&agent.member.client).await;
        let fault = loaded.as_ref().err().map(|cause| format!("cannot read the inventory: {cause}"));
        agent.facts.send_modify(|facts| facts.inventory_fault = fault);
        match loaded {
            Ok((inventory, versions)) => {
                Work::new(agent, inventory, versions).run().await;
                retries.pause("the inventory has changed under this agent", "is another agent running?".into()).await;
            }
            Err(cause) => retries.pause("cannot read the inventory", cause).await,
        }
    }
}

impl<'a> Work<'a> {
    fn new(agent: &'a Agent, inventory: Inventory, versions: Versions) -> Self {
        let mut inbox = Inbox::default();
        let deliveries = Deliveries::watch(agent, &mut inbox);
        inbox.follow(crate::report::purges(agent).map(Message::Purges));
        let planner = Planner::new(inventory);
        let (saves, watches) = (Arc::new(Semaphore::new(SAVES_AT_ONCE)), HashMap::new());
        Self {
            agent,
            planner,
            inbox,
            deliveries,
            versions,
            saves,
            watches,
            watches_definitions: false,
            is_outdated: false,
        }
    }

    /// Returns if the inventory must be read again.
    async fn run(mut self) {
        // Setting the clock must not cut a grace period short.
        let (started, started_at) = (Instant::now(), Timestamp::now());
        while !self.is_outdated {
            let wake = self.planner.next_wake().and_then(|at| Duration::try_from(at.duration_since(started_at)).ok());
            let first = match wake {
                Some(wake) => tokio::time::timeout_at(started + wake, self.inbox.0.next()).await.ok().flatten(),
                None => self.inbox.0.next().await,
            };
            self.planner.advance(started_at + started.elapsed());
            // Each is handled before the next is taken, since handling one may cancel what produces the next.
            first.into_iter().for_each(|message| self.handle(message));
            for _ in 0..BATCH {
                let Some(Some(message)) = self.inbox.0.next().now_or_never() else { break };
                self.handle(message);
            }
            self.planner.plan().into_iter().for_each(|step| self.start(step));
            self.publish_leftovers();
            self.agent.metrics.count_objects(&self.planner);
            // The heartbeat shares this task.
            tokio::task::yield_now().await;
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Hub(message) => self.deliveries.handle(message, &mut self.planner, &mut self.inbox),
            Message::Observed(watch, observation) => self.planner.observe(&watch, observation),
            Message::Redefined(group) => self.planner.doubt_group(&group),
            Message::Purges(uids) => self.planner.set_purges(uids),
            Message::Resolved(kind, result) => self.planner.finish_resolve(&kind, result),
            Message::Acted(id, result) => self.planner.finish_action(&id, *result),
            Message::Saved(number, result) => self.finish_save(number, result),
        }
    }

    fn finish_save(&mut self, number: u32, result: Result<Option<String>, SaveError>) {
        if !matches!(result, Err(SaveError::Other(_))) {
            self.versions.remove(&number);
        }
        match result {
            Ok(version) => {
                self.versions.extend(version.map(|version| (number, version)));
                self.planner.finish_save(number, Ok(()));
            }
            Err(SaveError::Conflict) => self.is_outdated = true,
            Err(SaveError::Missing(cause) | SaveError::Other(cause)) => {
                tracing::warn!(cause, "cannot save the inventory; retrying");
                self.planner.finish_save(number, Err(Refusal::new(Class::Unreachable, cause)));
            }
        }
    }

    fn start(&mut self, step: Step) {
        let agent = self.agent;
        match step {
            Step::Resolve(kind) => {
                if !manifest::is_built_in(&kind.group) && !std::mem::replace(&mut self.watches_definitions, true) {
                    self.inbox.follow(agent.member.watch_definitions().map(Message::Redefined));
                }
                let resolution = agent.member.resolve(kind.clone());
                self.inbox.expect(resolution.map(|resolution| Message::Resolved(kind, resolution)));
            }
            Step::Watch(watch) => {
                let key = watch.clone();
                let observations = agent.member.watch(&watch).map(move |seen| Message::Observed(key.clone(), seen));
                self.watches.insert(watch, self.inbox.follow(observations));
            }
            Step::Unwatch(watch) => drop(self.watches.remove(&watch).inspect(|watch| watch.abort())),
            Step::Save { number, page } => {
                let (turns, version) = (self.saves.clone(), self.versions.get(&number).cloned());
                self.inbox.expect(async move {
                    let _turn = turns.acquire().await;
                    Message::Saved(number, store::save(&agent.member.client, number, page, version).await)
                });
            }
            Step::Confirm => self.deliveries.confirm(&mut self.inbox),
            Step::Answer { delivery, status } => self.deliveries.answer(delivery, status, &mut self.inbox),
            Step::Act(target, action) => self.inbox.expect(act(agent, target, action)),
        }
    }

    fn publish_leftovers(&mut self) {
        let Some(leftovers) = self.planner.take_leftovers() else { return };
        let count = leftovers.len();
        self.agent.metrics.leftovers.set(count.try_into().unwrap_or(i64::MAX));
        let first = leftovers.take(MOST_LEFTOVERS).cloned().collect();
        self.agent.facts.send_modify(|facts| facts.leftovers = Some((first, count)));
    }
}

async fn act(agent: &Agent, target: Target, action: Action) -> Message {
    let started = Instant::now();
    let result = agent.member.perform(&target, &action).await;
    agent.metrics.count_action(&action, result.is_ok(), started.elapsed());
    let (object, name) = (&target.id, metrics::name(&action));
    match &result {
        Ok(_) if matches!(name, "delete" | "mend") => tracing::info!(%object, action = name, "done"),
        Ok(_) => tracing::debug!(%object, action = name, "done"),
        Err(Refusal { class: Class::Stale, message }) => {
            tracing::debug!(%object, action = name, cause = message, "retrying")
        }
        Err(Refusal { message, .. }) => tracing::warn!(%object, action = name, cause = message, "refused; retrying"),
    }
    Message::Acted(Arc::clone(object), Box::new(result))
}
