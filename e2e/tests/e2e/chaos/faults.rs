//! The faults, and the seeded order in which they strike.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fleetpost_e2e::*;
use rand::prelude::*;

/// A proxy on every connection that the hub and the agents make.
pub struct Links(pub Vec<(String, Proxy)>);

impl Links {
    /// Starts a stopped fleet behind proxies.
    pub fn start(fleet: &Fleet) -> Self {
        let mut links = vec![("the hub's link".to_owned(), Proxy::insert(&fleet.sandbox.hub.fleetpost_kubeconfig))];
        for member in &fleet.sandbox.members {
            let name = &member.cluster.name;
            links.push((format!("{name}'s link to the hub"), Proxy::insert(&member.hub_kubeconfig)));
            links.push((format!("{name}'s own link"), Proxy::insert(&member.cluster.fleetpost_kubeconfig)));
        }
        fleet.controller().start();
        (1..=fleet.members.len()).for_each(|number| fleet.join(number));
        Self(links)
    }

    /// Each agent's link to its own cluster. A watch that dies while the sentinel's is being refused lasts five minutes.
    pub fn within_members(&self) -> impl Iterator<Item = &Proxy> {
        self.0.iter().skip(2).step_by(2).map(|(_, proxy)| proxy)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Pause,
    RestartApiServer,
    Cut,
    Stall,
    HalfClose,
    Deaden,
    Reply429,
    Reply500,
    LoseAnswers,
    Compact,
}

const FAULTS: [Fault; 11] = {
    use Fault::*;
    [Kill, Pause, RestartApiServer, Cut, Stall, HalfClose, Deaden, Reply429, Reply500, LoseAnswers, Compact]
};

type Cure<'a> = Box<dyn FnOnce() + 'a>;

/// Injects `count` faults, which overlap, and cures them all. Each kind comes once before any comes again.
///
/// While the hub takes no `changes`, the next fault waits, or a long outage would use them all up on an idle fleet.
pub fn strike(
    fleet: &Fleet,
    links: &Links,
    seed: u64,
    count: usize,
    changes: &AtomicUsize,
    log: impl Fn(&str),
) -> BTreeMap<Fault, usize> {
    let mut rng = StdRng::seed_from_u64(!seed);
    let (mut deck, mut tally) = (Vec::new(), BTreeMap::new());
    let mut cures: Vec<(Instant, Cure)> = Vec::new();
    for _ in 0..count {
        if deck.is_empty() {
            deck = FAULTS.to_vec();
            deck.shuffle(&mut rng);
        }
        let fault = deck.pop().unwrap();
        let (target, cure) = inject(fleet, links, fault, &mut rng);
        log(&format!("FAULT {fault:?}: {target}"));
        *tally.entry(fault).or_default() += 1;
        cures.push((Instant::now() + Duration::from_millis(rng.random_range(200..4000)), cure));
        let next = Instant::now() + Duration::from_millis(rng.random_range(300..2000));
        let (seen, latest) = (changes.load(Ordering::Relaxed), next + Duration::from_secs(20));
        while Instant::now() < if changes.load(Ordering::Relaxed) == seen { latest } else { next } {
            cures.extract_if(.., |(due, _)| *due <= Instant::now()).for_each(|(_, cure)| cure());
            sleep(Duration::from_millis(50));
        }
    }
    cures.into_iter().for_each(|(_, cure)| cure());
    tally
}

fn inject<'a>(fleet: &'a Fleet, links: &'a Links, fault: Fault, rng: &mut StdRng) -> (String, Cure<'a>) {
    let (service, plane) = match rng.random_range(0..=fleet.members.len()).checked_sub(1) {
        None => (&fleet.sandbox.controller.process, &fleet.sandbox.hub),
        Some(index) => (&fleet.sandbox.members[index].agent.process, &fleet.sandbox.members[index].cluster),
    };
    // The hub's one link matters to every member, so it is struck more often.
    let (link, proxy) = &links.0[rng.random_range(0..links.0.len() + 2).saturating_sub(2)];
    let spell = |weather| -> (String, Cure<'a>) {
        proxy.set(weather);
        (link.clone(), Box::new(|| proxy.set(Weather::Clear)))
    };
    let blow = |blow: fn(&Proxy)| -> (String, Cure<'a>) {
        blow(proxy);
        (link.clone(), Box::new(|| ()))
    };
    match fault {
        Fault::Kill | Fault::RestartApiServer => {
            let process = if fault == Fault::Kill { service } else { &plane.api_server };
            process
                .ensure_alive()
                .or_else(|error| if was_killed(process.exit_status()) { Ok(()) } else { Err(error) })
                .unwrap();
            process.kill();
            (process.name().to_owned(), Box::new(|| process.start().unwrap()))
        }
        Fault::Pause => {
            service.pause();
            (service.name().to_owned(), Box::new(|| service.resume()))
        }
        Fault::Cut => blow(Proxy::cut),
        Fault::HalfClose => blow(Proxy::half_close),
        Fault::Deaden => blow(Proxy::deaden),
        Fault::Stall => spell(Weather::Stalled),
        Fault::Reply429 => spell(Weather::Refusing(429)),
        Fault::Reply500 => spell(Weather::Refusing(500)),
        Fault::LoseAnswers => spell(Weather::LosingAnswers),
        Fault::Compact => {
            // The write makes a revision that has not been compacted yet.
            let written = plane.etcdctl(&["put", "/chaos", "", "--write-out=json"]).unwrap();
            let revision = serde_json::from_slice::<Value>(&written).unwrap()["header"]["revision"].to_string();
            plane.etcdctl(&["compact", &revision]).unwrap();
            (plane.etcd.name().to_owned(), Box::new(|| ()))
        }
    }
}

/// A process that has ended in any other way has crashed.
fn was_killed(status: Option<std::process::ExitStatus>) -> bool {
    status.is_some_and(|status| std::os::unix::process::ExitStatusExt::signal(&status) == Some(9))
}
