//! Random histories of revisions, failures and silences, against what really runs on each simulated cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleetpost_api::IntOrString;
use fleetpost_api::delivery::{Delivery, DeliveryPolicy, DeliveryState, DeliveryStatus, ObjectState, Pick};
use fleetpost_api::part::PartRef;
use fleetpost_api::placement::Placement;
use fleetpost_api::snapshot::Snapshot;
use fleetpost_api::staged::{Run, RunState, Stage, StagedStrategySpec, Task, TaskType};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::course::{self, Course, Driver, History};
use super::limits::Limits;
use super::order::{self, Cargo, Terms};
use super::{Seat, Step, Target, Wait, rolling, run_plan, run_progress};
use crate::labels;
use crate::render::{Rendered, RenderedPart};
use crate::schedule::Cluster;

const STAGES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Event {
    Publish {
        bad: bool,
    },
    /// The agent takes one step: it starts on its order, or the workload settles.
    Work(usize),
    ToggleSilence(usize),
    Wait(i64),
    Approve,
    /// Changes every order's policy, and so its sequence, but not its content.
    EditPolicy,
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    clusters: usize,
    limits: Limits,
    staged: bool,
    concurrency: usize,
    rolls_back: bool,
}

#[derive(Clone, Default)]
struct Member {
    delivery: Option<Arc<Delivery>>,
    silent_since: Option<Timestamp>,
    /// What really runs there.
    running: Option<(i64, ObjectState)>,
    /// The revisions that have ever been healthy there, and those whose run passed it over.
    proved: BTreeSet<i64>,
    skipped: BTreeSet<i64>,
}

struct World {
    setup: Setup,
    now: Timestamp,
    members: Vec<Member>,
    history: History,
    bad: BTreeSet<i64>,
    run: Option<Run>,
    approved: bool,
    grace_seconds: u32,
}

fn parts(revision: i64) -> Vec<PartRef> {
    vec![PartRef { digest: revision.to_string(), ..PartRef::default() }]
}

impl Member {
    fn ordered(&self) -> Option<i64> {
        self.delivery.as_ref()?.spec.revision
    }

    /// Whether it is down, or will be as soon as its agent acts on the order that it has.
    fn is_disrupted(&self) -> bool {
        self.ordered().is_some_and(|ordered| self.running != Some((ordered, ObjectState::Available)))
    }
}

impl World {
    /// A fleet on which revision 0 is available everywhere.
    fn new(setup: Setup) -> Self {
        let mut world = Self {
            setup,
            now: Timestamp::UNIX_EPOCH,
            members: vec![Member::default(); setup.clusters],
            history: History::new(),
            bad: BTreeSet::new(),
            run: None,
            approved: false,
            grace_seconds: 0,
        };
        world.happen(Event::Publish { bad: false });
        world.calm();
        world
    }

    fn newest(&self) -> i64 {
        self.history.len() as i64 - 1
    }

    fn seats(&self) -> Vec<Seat> {
        let seat = |(number, member): (usize, &Member)| Seat {
            cluster: Arc::new(Cluster {
                name: number.to_string(),
                labels: [("stage".to_owned(), (number % STAGES).to_string())].into(),
                ..Cluster::default()
            }),
            delivery: member.delivery.clone(),
            pick: Some(Pick::default()),
            silent_since: member.silent_since,
            ..Seat::default()
        };
        self.members.iter().enumerate().map(seat).collect()
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Publish { bad } => {
                self.history.insert(self.history.len() as i64, Arc::default());
                self.bad.extend(bad.then_some(self.newest()));
                self.run = self.setup.staged.then(|| self.planned_run());
                self.approved = false;
            }
            Event::Work(number) => self.work(number % self.setup.clusters),
            Event::ToggleSilence(number) => {
                let silent_since = &mut self.members[number % self.setup.clusters].silent_since;
                *silent_since = silent_since.xor(Some(self.now));
            }
            Event::Wait(seconds) => self.now += SignedDuration::from_secs(seconds),
            Event::Approve => self.approved = true,
            Event::EditPolicy => self.grace_seconds += 1,
        }
        while self.pass() {}
    }

    fn planned_run(&self) -> Run {
        let stage = |number: usize| Stage {
            name: number.to_string(),
            label_selector: labels::parse(&format!("stage={number}")).ok(),
            max_concurrency: Some(IntOrString::Int(self.setup.concurrency as i32)),
            after_stage_tasks: match number {
                0 => vec![Task { type_: TaskType::TimedWait, wait_time: Some("20s".into()) }],
                1 => vec![Task { type_: TaskType::Approval, wait_time: None }],
                _ => Vec::new(),
            },
            ..Stage::default()
        };
        let strategy = StagedStrategySpec { stages: (0..STAGES).map(stage).collect() };
        let mut run = Run::default();
        run.spec.state = RunState::Run;
        run.status = Some(
            run_plan::plan(&run, &Placement::default(), &strategy, self.newest(), &self.seats(), self.now).unwrap(),
        );
        run
    }

    fn work(&mut self, number: usize) {
        let member = &mut self.members[number];
        let Some(ordered) = member.ordered().filter(|_| member.silent_since.is_none()) else { return };
        let state = match member.running {
            Some((running, _)) if running == ordered && self.bad.contains(&ordered) => ObjectState::Degraded,
            Some((running, _)) if running == ordered => ObjectState::Available,
            _ => ObjectState::Progressing,
        };
        member.running = Some((ordered, state));
        member.proved.extend((state == ObjectState::Available).then_some(ordered));
        let delivery = Arc::make_mut(member.delivery.as_mut().unwrap());
        let since = delivery
            .status
            .as_ref()
            .and_then(|status| status.ready_since.clone())
            .unwrap_or(fleetpost_api::MicroTime(self.now));
        let ready_since = (state == ObjectState::Available).then_some(since);
        let mut status =
            DeliveryStatus { observed_sequence: delivery.spec.sequence, ready_since, ..DeliveryStatus::default() };
        *status.counts.of(state) += 1;
        delivery.status = Some(status);
    }

    /// One pass of the placement controller. Returns whether it calls for another at once.
    fn pass(&mut self) -> bool {
        let (limits, newest, mut seats) = (self.setup.limits, self.newest(), self.seats());
        let course = match &self.run {
            None => Course { driver: Driver::Rolling, revision: Some(newest) },
            Some(run) if run_plan::is_finished(run) => {
                run_plan::course_between_runs(&Placement::default(), &[Arc::new(run.clone())], &seats)
            }
            Some(_) => Course { driver: Driver::Run, revision: Some(newest) },
        };
        let fallback = course::fallback(&seats, &self.history, None);
        for seat in &mut seats {
            let aim = course.aim(seat, &self.history, fallback).unwrap();
            let parts =
                parts(aim.revision).into_iter().map(|reference| RenderedPart { reference, unstored: None }).collect();
            seat.target =
                Some(Target { revision: aim.revision, rendered: Arc::new(Rendered { parts, overrides: Vec::new() }) });
            seat.judge(&limits, None, self.now);
            seat.wait = (course.driver == Driver::Idle && !aim.returning && !seat.is_up_to_date()).then_some(Wait::Run);
        }
        if let Some(failure) = course.failure(&seats, &self.history, &limits).filter(|_| self.setup.rolls_back) {
            let mut snapshot = Snapshot::default();
            snapshot.spec.failure = Some(failure);
            self.history.insert(newest, Arc::new(snapshot));
            self.run.iter_mut().for_each(|run| run.status = Some(run_plan::failed(run, "", "", self.now)));
            return true;
        }
        let approved = self.approved;
        match self.run.as_mut().filter(|_| course.driver == Driver::Run) {
            Some(run) => {
                run.status = Some(run_progress::advance(run, &mut seats, &limits, &|_| approved, self.now).status)
            }
            None => rolling::plan(&mut seats, &limits),
        }

        let newly_disrupted: Vec<_> = (0..seats.len())
            .filter(|number| seats[*number].step == Step::Ship && !self.members[*number].is_disrupted())
            .collect();
        let policy = DeliveryPolicy { grace_seconds: self.grace_seconds, ..DeliveryPolicy::default() };
        let terms = Terms {
            placement: Default::default(),
            uid: String::new(),
            policy,
            depends_on: Vec::new(),
            removal: DeliveryState::Withdraw,
        };
        for (seat, member) in seats.iter().zip(&mut self.members) {
            let revision = seat.target.as_ref().unwrap().revision;
            let cargo =
                Cargo { shipment: (seat.step == Step::Ship).then(|| (parts(revision), String::new())), upcoming: None };
            assert!(seat.step == Step::Stay || seat.step == Step::Ship && !seat.is_silent());
            assert!(
                seat.step == Step::Stay || self.history[&revision].spec.failure.is_none(),
                "a failed revision was shipped again"
            );
            if let Some(spec) = order::next(seat, &terms, cargo, self.now) {
                Arc::make_mut(member.delivery.get_or_insert_default()).spec = spec;
            }
            member.skipped.extend((seat.is_silent() && member.ordered() != Some(newest)).then_some(newest));
        }
        match course.driver {
            Driver::Run => (0..seats.len())
                .filter(|number| seats[*number].step == Step::Ship)
                .for_each(|number| self.check_gates(number)),
            _ if !newly_disrupted.is_empty() && newest > 0 => self.check_budget(),
            _ => {}
        }
        course.driver == Driver::Run && self.run.as_ref().is_some_and(run_plan::is_finished)
    }

    fn check_budget(&self) {
        let Limits { max_unavailable, tolerated_failed, tolerated_silent, .. } = self.setup.limits;
        let disrupted = self.members.iter().filter(|member| member.is_disrupted()).count();
        assert!(
            disrupted <= max_unavailable + tolerated_failed + tolerated_silent,
            "{disrupted} clusters are disrupted"
        );
    }

    fn check_gates(&self, shipped: usize) {
        let (newest, stage, limits) = (self.newest(), shipped % STAGES, self.setup.limits);
        let in_stages = |test: &dyn Fn(usize) -> bool| {
            self.members
                .iter()
                .enumerate()
                .filter(|(number, _)| test(number % STAGES))
                .map(|(_, member)| member)
                .collect::<Vec<_>>()
        };
        let tolerated = limits.tolerated_failed + limits.tolerated_silent;
        let unproved = |member: &&&Member| !member.proved.contains(&newest) && !member.skipped.contains(&newest);
        assert!(
            in_stages(&|other| other < stage).iter().filter(unproved).count() <= tolerated,
            "a gate opened without this revision's health"
        );
        assert!(stage < 2 || self.approved, "a stage began without its approval");
        let in_flight = |member: &&&Member| member.ordered() == Some(newest) && member.is_disrupted();
        assert!(
            in_stages(&|other| other == stage).iter().filter(in_flight).count() <= self.setup.concurrency + tolerated
        );
    }

    /// Faults stop: every agent is heard and works, and time passes.
    fn calm(&mut self) {
        self.members.iter_mut().for_each(|member| member.silent_since = None);
        for _ in 0..3 * self.setup.clusters + 6 {
            self.happen(Event::Approve);
            (0..2 * self.setup.clusters).for_each(|number| self.work(number / 2));
            self.happen(Event::Wait(30));
        }
    }
}

fn setup() -> impl Strategy<Value = Setup> {
    let tolerance = || prop_oneof![3 => Just(0usize), 1 => Just(1)];
    let limits = (1..4usize, tolerance(), tolerance(), prop_oneof![Just(0), Just(10)]).prop_map(
        |(max_unavailable, tolerated_failed, tolerated_silent, soak)| Limits {
            max_unavailable,
            max_surge: 1,
            tolerated_failed,
            tolerated_silent,
            min_ready: SignedDuration::from_secs(soak),
            untracked_wait: SignedDuration::ZERO,
            deadline: SignedDuration::from_secs(100_000),
        },
    );
    (3..8usize, limits, any::<bool>(), 1..3usize, any::<bool>()).prop_map(
        |(clusters, limits, staged, concurrency, rolls_back)| Setup {
            clusters,
            limits,
            staged,
            concurrency,
            rolls_back,
        },
    )
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        2 => any::<bool>().prop_map(|bad| Event::Publish { bad }),
        20 => (0..8usize).prop_map(Event::Work),
        2 => (0..8usize).prop_map(Event::ToggleSilence),
        5 => (1..30i64).prop_map(Event::Wait),
        1 => Just(Event::Approve),
        1 => Just(Event::EditPolicy),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_history_breaks_a_gate_or_the_budget_and_every_rollout_ends(setup in setup(), events in prop::collection::vec(event(), 0..80)) {
        let mut world = World::new(setup);
        events.into_iter().for_each(|event| world.happen(event));
        world.calm();
        let newest = world.newest();
        if world.history[&newest].spec.failure.is_some() {
            prop_assert!(world.bad.contains(&newest), "a sound revision was rolled back");
            prop_assert!(world.members.iter().all(|member| member.ordered() != Some(newest)), "a rollback was left unfinished");
        }
        if world.bad.contains(&newest) {
            world.happen(Event::Publish { bad: false });
            world.calm();
        }
        let end = Some((world.newest(), ObjectState::Available));
        prop_assert!(world.members.iter().all(|member| member.running == end), "the rollout never ended");
    }
}
