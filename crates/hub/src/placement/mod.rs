//! The placement controller. One pass selects, cuts a revision, schedules, rolls out and reports.
//!
//! It is the only writer of Deliveries, and it handles a placement's runs and evictions too, so nothing races it.

mod content;
mod deliveries;
mod emptying;
mod evictions;
mod gates;
mod handover;
mod mirrors;
mod report;
mod revisions;
mod runs;
mod seats;
mod selection;
mod view;

use std::sync::Arc;
use std::time::Duration;

pub use deliveries::{Lanes, note_dependencies};
use fleetpost_api::delivery::DeliveryState;
use fleetpost_api::eviction::Eviction;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::names::finalizer;
use fleetpost_api::placement::{Placement, PropagationPolicy, StrategyType};
use fleetpost_api::reference::Name;
use fleetpost_api::staged::Run;
use fleetpost_core::admission;
use fleetpost_core::fold::Phase;
use fleetpost_core::rollout::course::{Course, Driver, History};
use fleetpost_core::rollout::eviction;
use fleetpost_core::rollout::limits::Limits;
use fleetpost_core::rollout::run_progress::Advance;
use fleetpost_core::rollout::{Seat, rolling, seating};
use fleetpost_core::schedule::Schedule;
use fleetpost_core::select::Hold;
use fleetpost_runtime::client::lost_a_race;
use fleetpost_runtime::queue::Outcome;
pub use handover::Handovers;
use jiff::Timestamp;
use serde_json::json;
pub use view::View;

use crate::coalesce::{Due, time_until};
use crate::state::Hub;

/// What one pass leaves for the next. A restart needs none of it.
#[derive(Default)]
pub struct Memo {
    uid: Option<String>,
    era: u64,
    /// How many passes in a row could not decide, or write what they decided.
    failures: u32,
    parts_checked_at: Option<Timestamp>,
    selection: selection::Memo,
    revisions: revisions::Memo,
    seats: seats::Memo,
    handover: handover::Memo,
    status_due: Due,
    run_status_due: Due,
    mirrored: mirrors::Memo,
}

struct Pass<'a> {
    hub: &'a Arc<Hub>,
    name: Name,
    placement: Arc<Placement>,
    memo: &'a mut Memo,
    now: Timestamp,
    wake_at: Option<Timestamp>,
    history: History,
    /// The administrator's limits on a tenant's placement.
    imposed: admission::Limits,
    /// Why no cluster is changed at all.
    freeze: Option<Hold>,
    schedule: Schedule,
    limits: Limits,
    seats: Vec<Seat>,
}

/// What a pass has decided, beyond the steps on its seats.
struct Decision {
    course: Course,
    run: Option<Arc<Run>>,
    advance: Option<Advance>,
    evictions: Vec<(Arc<Eviction>, eviction::Verdict)>,
}

/// Counts a placement among those that must be looked at before anything is said of envelopes.
pub fn announce(hub: &Hub, placement: &Placement) {
    hub.handovers.unsettle(Name::of(&placement.metadata));
    hub.unchecked.send_modify(|unchecked| unchecked.extend([Name::of(&placement.metadata)]));
}

pub async fn reconcile(hub: Arc<Hub>, name: Name) -> Outcome {
    let Some(era) = hub.era.current() else { return Ok(Some(Duration::from_secs(1))) };
    let placement = hub.placements.get(&name);
    let mut memo = hub.memos.remove(&name).map(|(_, memo)| memo).unwrap_or_default();
    let uid = placement.as_ref().and_then(|placement| placement.metadata.uid.clone());
    if memo.uid != uid || memo.era != era {
        memo.selection.unsubscribe(&hub, &name);
        memo = Memo { uid, era, ..Memo::default() };
    }
    let outcome = match placement {
        Some(placement) => {
            let mut pass = Pass {
                hub: &hub,
                name: name.clone(),
                placement,
                memo: &mut memo,
                now: Timestamp::now(),
                wake_at: None,
                history: History::new(),
                imposed: admission::Limits::default(),
                freeze: None,
                schedule: Schedule::default(),
                limits: Limits::default(),
                seats: Vec::new(),
            };
            let outcome = pass.run().await.map(|()| pass.wake_at.map(time_until));
            hub.memos.insert(name.clone(), memo);
            outcome
        }
        None => absent(&hub, &name).await.map(|()| None),
    };
    hub.unchecked.send_if_modified(|unchecked| unchecked.remove(&name) && unchecked.is_empty());
    outcome
}

/// Answers whatever names a placement that does not exist, or is being deleted.
async fn absent(hub: &Hub, name: &Name) -> anyhow::Result<()> {
    hub.stale.remove(name);
    handover::settle(hub, name);
    view::publish(hub, name, None);
    runs::without_placement(hub, name).await?;
    evictions::without_placement(hub, name).await
}

fn is_race(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(lost_a_race)
}

fn has_finalizer(placement: &Placement) -> bool {
    placement.metadata.finalizers.iter().flatten().any(|name| name == finalizer::PLACEMENT)
}

/// Returns the placement if that changed it.
async fn set_finalizer(hub: &Hub, placement: &Placement, present: bool) -> anyhow::Result<Option<Arc<Placement>>> {
    if has_finalizer(placement) == present {
        return Ok(None);
    }
    let all = placement.metadata.finalizers.iter().flatten().map(String::as_str);
    let others = all.filter(|name| *name != finalizer::PLACEMENT);
    let finalizers: Vec<_> = others.chain(present.then_some(finalizer::PLACEMENT)).collect();
    Ok(Some(hub.placements.patch_metadata(&placement.metadata, json!({"finalizers": finalizers})).await?))
}

impl Pass<'_> {
    fn wake(&mut self, at: impl Into<Option<Timestamp>>) {
        self.wake_at = self.wake_at.into_iter().chain(at.into()).min();
    }

    fn is_external(&self) -> bool {
        self.placement.spec.strategy.type_ == StrategyType::External
    }

    /// Without a staged strategy, an External placement leaves its revisions to runs.
    fn cuts_by_itself(&self) -> bool {
        !self.is_external() || self.placement.spec.strategy.staged_strategy_name.is_some()
    }

    async fn run(&mut self) -> anyhow::Result<()> {
        if self.placement.metadata.deletion_timestamp.is_some() {
            return match self.withdraw().await {
                Ok(()) => {
                    self.count_failure(None);
                    Ok(())
                }
                Err(error) => self.report_failure(error).await,
            };
        }
        let Decision { course, run, advance, evictions } = match self.decide().await {
            Ok(Some(decision)) => decision,
            Ok(None) => return Ok(()),
            Err(error) => return self.report_failure(error).await,
        };
        let written = async {
            self.write_deliveries(DeliveryState::Withdraw).await?;
            self.record_evictions(evictions).await?;
            if let Some((run, advance)) = run.as_ref().zip(advance) {
                self.record_advance(run, advance).await?;
            }
            anyhow::Ok(())
        };
        let written = written.await;
        // A large rollout may lose a race to some agent in every pass.
        let lasting = self.count_failure(written.as_ref().err().filter(|error| !is_race(error)));
        let run = run.and_then(|run| self.hub.runs.get(&Name::of(&run.metadata)));
        self.report(course, run.as_deref(), lasting.as_deref()).await?;
        written?;
        self.check_parts().await;
        self.mirror_object_status().await?;
        self.tidy_history(course).await
    }

    fn check(&mut self) -> anyhow::Result<()> {
        let namespace = self
            .name
            .namespace()
            .map(|name| {
                self.hub
                    .members
                    .access
                    .namespaces
                    .get(None, name)
                    .ok_or_else(|| anyhow::anyhow!("the placement's namespace is not in the cache yet"))
            })
            .transpose()?;
        (self.imposed, self.freeze) =
            seating::admit(&self.placement, namespace.as_ref().map(|namespace| &namespace.metadata));
        Ok(())
    }

    /// Marks each seat with its step. Nothing means that another pass must decide.
    async fn decide(&mut self) -> anyhow::Result<Option<Decision>> {
        // The finalizer need only be there before the first Delivery.
        let (hub, placement) = (self.hub, self.placement.clone());
        let (guarded, revised) = tokio::join!(set_finalizer(hub, &placement, true), self.revise());
        if let Some(guarded) = guarded? {
            self.placement = guarded;
        }
        revised?;
        self.empty_leaving_members().await?;
        self.take_seats();

        let (course, run) = self.choose_course().await?;
        self.aim(course).await?;
        let evictions = self.judge_evictions().await?;
        let advance = run.as_ref().filter(|_| course.driver == Driver::Run).map(|run| self.advance(run));
        if advance.is_none() {
            rolling::plan(&mut self.seats, &self.limits);
        }
        let rolled_back = self.roll_back_if_failed(course).await?;
        if rolled_back {
            self.wake(self.now);
            return Ok(None);
        }

        self.defer_withdrawals().await?;
        Ok(Some(Decision { course, run, advance, evictions }))
    }

    /// Brings the history up to the content, unless that is left to runs.
    async fn revise(&mut self) -> anyhow::Result<()> {
        self.check()?;
        self.load_history().await?;
        self.select().await?;
        self.recheck().await?;
        self.declare_objects();
        if self.cuts_by_itself() {
            self.cut_when_due().await?;
        }
        Ok(())
    }

    /// What moves the placement now, and the run that is most worth telling of.
    async fn choose_course(&mut self) -> anyhow::Result<(Course, Option<Arc<Run>>)> {
        let (between_runs, run) = self.settle_runs().await?;
        let course = match self.pin() {
            Some(Ok(revision)) => Course { driver: Driver::Pin, revision: Some(revision) },
            pin => {
                self.freeze = self.freeze.take().or(pin.and_then(Result::err));
                between_runs
                    .unwrap_or(Course { driver: Driver::Rolling, revision: self.history.keys().next_back().copied() })
            }
        };
        Ok((course, run))
    }

    /// Orders the withdrawal, and lets the placement go as soon as the orders are written: one that is applied again
    /// within the grace period then keeps its objects, and an offline cluster holds up nothing.
    async fn withdraw(&mut self) -> anyhow::Result<()> {
        absent(self.hub, &self.name).await?;
        if !has_finalizer(&self.placement) {
            return Ok(());
        }
        // Removing the CRD deletes every placement, and is nobody's order to empty the fleet.
        if !selection::is_being_uninstalled(self.hub, Placement::kind_in(self.name.namespace())).await? {
            let abandon = self.placement.spec.strategy.delete_strategy.propagation_policy == PropagationPolicy::Abandon;
            self.seats = self.held_seats();
            self.give_up_seats(!abandon);
            if !abandon && self.defer_withdrawals().await? {
                return Ok(());
            }
            self.write_deliveries(if abandon { DeliveryState::Abandon } else { DeliveryState::Withdraw }).await?;
            if let Some((seat, wait)) = self
                .seats
                .iter()
                .filter(|seat| seat.holds_placement())
                .find_map(|seat| Some((seat, seat.wait.as_ref()?)))
            {
                let message = format!("Not yet withdrawn from {}: {wait}", seat.name());
                return self.report_only(&Phase::Reconciling.because("AwaitingDependency", message)).await;
            }
            debug_assert!(self.seats.iter().all(|seat| !seat.holds_placement()));
        }
        set_finalizer(self.hub, &self.placement, false).await.map(drop)
    }
}
