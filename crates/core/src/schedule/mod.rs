//! Which clusters a placement picks.
//!
//! A pick is sticky: it is judged again only when the policy that made it is edited.

mod filter;
mod score;
mod spread;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleetpost_api::LabelSelector;
use fleetpost_api::delivery::Pick;
use fleetpost_api::member::Taint;
use fleetpost_api::placement_status::Rejection;
use fleetpost_api::policy::{PlacementType, Policy};

pub(crate) use self::filter::satisfies;
pub use self::filter::tolerates;
use self::filter::{Filter, Obstacle};
use self::score::Scorer;
use self::spread::Spread;
use crate::{digest, text};

const MAX_REJECTIONS: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// With the resource properties.
    pub properties: BTreeMap<String, String>,
    /// Absent if they are not collected.
    pub namespaces: Option<Arc<BTreeSet<String>>>,
    /// Why it can take no new pick: it has not joined, or is silent.
    pub ineligible: Option<String>,
}

/// An earlier pick.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Held {
    pub pick: Pick,
    pub shipped: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub policy: &'a Policy,
    /// Of a ResourcePlacement.
    pub namespace: Option<&'a str>,
    /// The administrator's limit, which binds every placement type, and existing picks.
    pub limit: Option<&'a LabelSelector>,
    /// Sorted by name.
    pub clusters: &'a [Arc<Cluster>],
    pub held: &'a BTreeMap<String, Held>,
    /// No longer picked, but still holding the placement: preferred on a tie.
    pub holding: &'a BTreeSet<String>,
    /// Cannot be picked or stay picked, with why.
    pub barred: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    pub picks: BTreeMap<String, Pick>,
    pub target: usize,
    pub fulfilled: bool,
    pub message: String,
    /// At most 20.
    pub rejections: Vec<Rejection>,
}

/// Picks by position in `Request::clusters`.
type Picks = Vec<(usize, Pick)>;

pub fn schedule(request: &Request) -> Schedule {
    let scheduler = Scheduler::new(request);
    let picks = scheduler.pick();
    let named = request.policy.cluster_names.iter().map(String::as_str).collect::<BTreeSet<_>>();
    let (target, considered): (_, Box<dyn Iterator<Item = &str>>) = match request.policy.placement_type {
        PlacementType::PickFixed => (named.len(), Box::new(named.into_iter())),
        PlacementType::PickAll => (picks.len(), Box::new(scheduler.names())),
        PlacementType::PickN => (scheduler.wanted(), Box::new(scheduler.names())),
    };
    let rejections = considered
        .filter(|name| !picks.contains_key(*name))
        .take(MAX_REJECTIONS)
        .map(|name| Rejection { cluster_name: name.to_owned(), message: scheduler.rejection(name, &picks) })
        .collect::<Vec<_>>();
    let fulfilled = picks.len() == target;
    let picked = if fulfilled { String::new() } else { format!("{} of ", picks.len()) };
    let mut message = format!("picked {picked}{}", text::count(target, "cluster"));
    if !fulfilled || picks.is_empty() {
        match rejections.first() {
            Some(Rejection { cluster_name, message: why }) => message += &format!("; not {cluster_name}: {why}"),
            None => message += "; the fleet has no other",
        }
    }
    Schedule { picks, target, fulfilled, message, rejections }
}

/// Says why any cluster is picked, or why not.
pub fn explain<'a>(request: &'a Request) -> impl Fn(&str) -> String + 'a {
    let scheduler = Scheduler::new(request);
    let picks = scheduler.pick();
    move |cluster| explanation(&scheduler, &picks, cluster)
}

fn explanation(scheduler: &Scheduler, picks: &BTreeMap<String, Pick>, cluster: &str) -> String {
    let Some((pick, found)) = picks.get(cluster).zip(scheduler.find(cluster)) else {
        return format!("not picked: {}", scheduler.rejection(cluster, picks));
    };
    let why = match scheduler.request.policy.placement_type {
        PlacementType::PickAll => "it passed every filter".to_owned(),
        PlacementType::PickFixed => "it is in clusterNames".to_owned(),
        PlacementType::PickN => format!(
            "it ranked in the best {}, with spread score {} and affinity score {}",
            scheduler.wanted(),
            pick.spread_score,
            pick.affinity_score
        ),
    };
    match scheduler.filter.obstacle(found, false) {
        Some(obstacle) => format!("picked: {why}; it stays picked although {obstacle}"),
        None => format!("picked: {why}"),
    }
}

struct Scheduler<'a> {
    request: &'a Request<'a>,
    filter: Filter<'a>,
    policy_digest: String,
}

impl<'a> Scheduler<'a> {
    fn new(request: &'a Request<'a>) -> Self {
        let policy_digest =
            digest::short(&Policy { number_of_clusters: None, failover: None, ..request.policy.clone() });
        Self { request, filter: Filter::new(request), policy_digest }
    }

    fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.request.clusters.iter().map(|cluster| cluster.name.as_str())
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.request.clusters.binary_search_by(|cluster| cluster.name.as_str().cmp(name)).ok()
    }

    fn find(&self, name: &str) -> Option<&'a Cluster> {
        Some(&self.request.clusters[self.position(name)?])
    }

    fn wanted(&self) -> usize {
        self.request.policy.number_of_clusters.unwrap_or_default() as usize
    }

    fn new_pick(&self, spread_score: i32, affinity_score: i32) -> Pick {
        Pick { policy: self.policy_digest.clone(), spread_score, affinity_score }
    }

    fn pick(&self) -> BTreeMap<String, Pick> {
        let mut picks = self.kept();
        match self.request.policy.placement_type {
            PlacementType::PickN if picks.len() > self.wanted() => self.shrink(&mut picks),
            PlacementType::PickN if picks.len() < self.wanted() => self.grow(&mut picks),
            PlacementType::PickN => {}
            _ => picks.extend(self.candidates(&picks).into_iter().map(|position| (position, self.new_pick(0, 0)))),
        }
        picks.into_iter().map(|(position, pick)| (self.request.clusters[position].name.clone(), pick)).collect()
    }

    /// The picks of the present policy that nothing has revoked, in order of position.
    fn kept(&self) -> Picks {
        let current = self.request.held.iter().filter(|(_, held)| held.pick.policy == self.policy_digest);
        current
            .filter_map(|(name, held)| Some((self.position(name)?, held)))
            .filter(|(position, _)| self.filter.ban(&self.request.clusters[*position]).is_none())
            .map(|(position, held)| (position, held.pick.clone()))
            .collect()
    }

    fn candidates(&self, kept: &Picks) -> Vec<usize> {
        let mut kept = kept.iter().map(|(position, _)| *position).peekable();
        let passes = |cluster: &Cluster| match self.filter.obstacle(cluster, self.is_excused(cluster)) {
            // A late report must not cost a cluster its pick.
            Some(Obstacle::Namespace(_)) => self.request.held.contains_key(&cluster.name),
            obstacle => obstacle.is_none(),
        };
        (0..self.request.clusters.len())
            .filter(|position| kept.next_if_eq(position).is_none() && passes(&self.request.clusters[*position]))
            .collect()
    }

    /// A picked cluster that has fallen silent is not judged by what it has failed to report.
    fn is_excused(&self, cluster: &Cluster) -> bool {
        cluster.ineligible.is_some() && self.request.held.contains_key(&cluster.name)
    }

    fn grow(&self, picks: &mut Picks) {
        let candidates = self.candidates(picks);
        if candidates.is_empty() {
            return;
        }
        let scorer = Scorer::new(self.request);
        let rank = |position: usize| {
            let cluster = &self.request.clusters[position];
            let holds = (self.request.held.contains_key(&cluster.name), self.request.holding.contains(&cluster.name));
            (scorer.score(cluster, self.is_excused(cluster)), holds, position)
        };
        let mut ranked: Vec<_> = candidates.into_iter().map(rank).collect();
        ranked.sort_unstable_by_key(|rank| Reverse(*rank));
        let mut spread = Spread::new(self.request, picks.iter().map(|(position, _)| *position));
        let mut ranked = std::collections::VecDeque::from(ranked);
        while picks.len() < self.wanted()
            && let Some((index, spread_score)) = spread.best(ranked.iter().map(|(.., position)| *position))
            && let Some((affinity_score, _, position)) = ranked.remove(index)
        {
            spread.add(position, 1);
            picks.push((position, self.new_pick(spread_score, affinity_score)));
        }
    }

    fn shrink(&self, picks: &mut Picks) {
        picks.sort_by_cached_key(|(position, pick)| {
            let shipped = self.request.held.get(&self.request.clusters[*position].name).map(|held| held.shipped);
            Reverse((shipped, pick.affinity_score, *position))
        });
        if self.request.policy.topology_spread_constraints.is_empty() {
            return picks.truncate(self.wanted());
        }
        // Going by the stored spread scores could empty a whole domain.
        let mut spread = Spread::new(self.request, picks.iter().map(|(position, _)| *position));
        while picks.len() > self.wanted()
            && let Some(index) = (0..picks.len()).max_by_key(|index| spread.crowding(picks[*index].0))
        {
            spread.add(picks.remove(index).0, -1);
        }
    }

    /// It quotes no property's value, so that a placement's status does not change with every report.
    fn rejection(&self, name: &str, picks: &BTreeMap<String, Pick>) -> String {
        let Some(cluster) = self.find(name) else {
            return "it is not a member of the fleet".to_owned();
        };
        let obstacle = self.filter.obstacle(cluster, false);
        obstacle.unwrap_or(if picks.len() < self.wanted() { Obstacle::Skew } else { Obstacle::Full }).to_string()
    }
}
