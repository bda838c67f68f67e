//! Topology spread: keeping the picks level across the values of a label.

use std::collections::HashMap;

use fleetpost_api::policy::{SpreadConstraint, WhenUnsatisfiable};

use super::Request;

/// The cost of exceeding a `ScheduleAnyway` constraint.
const PENALTY: i32 = -1000;

/// Clusters are named by their position in the request.
pub(super) struct Spread<'a>(Vec<Topology<'a>>);

struct Topology<'a> {
    constraint: &'a SpreadConstraint,
    /// By cluster; absent if it lacks the label.
    domains: Vec<Option<usize>>,
    /// Picks, by domain.
    counts: Vec<i64>,
}

impl<'a> Spread<'a> {
    pub fn new(request: &Request<'a>, picked: impl Iterator<Item = usize>) -> Self {
        let topology = |constraint: &'a SpreadConstraint| {
            let mut numbers = HashMap::new();
            let domains = request.clusters.iter().map(|cluster| {
                // A domain that the administrator has put out of reach would stay empty, and block all the others.
                let value = cluster.labels.get(&constraint.topology_key).filter(|_| request.allows(cluster))?;
                let next = numbers.len();
                Some(*numbers.entry(value).or_insert(next))
            });
            Topology { constraint, domains: domains.collect(), counts: vec![0; numbers.len()] }
        };
        let mut spread = Self(request.policy.topology_spread_constraints.iter().map(topology).collect());
        picked.for_each(|cluster| spread.add(cluster, 1));
        spread
    }

    pub fn add(&mut self, cluster: usize, picks: i64) {
        for topology in &mut self.0 {
            if let Some(domain) = topology.domains[cluster] {
                topology.counts[domain] += picks;
            }
        }
    }

    /// How many picks share a domain with the cluster.
    pub fn crowding(&self, cluster: usize) -> i64 {
        self.0.iter().filter_map(|topology| Some(topology.counts[topology.domains[cluster]?])).sum()
    }

    /// The index and score of the first of `clusters` that scores best.
    pub fn best(&self, mut clusters: impl Iterator<Item = usize>) -> Option<(usize, i32)> {
        if self.0.is_empty() {
            return clusters.next().map(|_| (0, 0));
        }
        let scores: Vec<_> = self.0.iter().map(Topology::scores).collect();
        let score = |cluster: usize| -> Option<i32> {
            let all = self.0.iter().zip(&scores);
            all.map(|(topology, scores)| topology.domains[cluster].map_or(Some(0), |domain| scores[domain])).sum()
        };
        let scored = clusters.enumerate().filter_map(|(index, cluster)| Some((index, score(cluster)?)));
        scored.reduce(|best, next| if next.1 > best.1 { next } else { best })
    }
}

impl Topology<'_> {
    /// By domain, how much one more pick would lower the skew; absent where that is forbidden.
    fn scores(&self) -> Vec<Option<i32>> {
        let least = self.counts.iter().copied().min().unwrap_or_default();
        let most = self.counts.iter().copied().max().unwrap_or_default();
        let emptiest = self.counts.iter().filter(|count| **count == least).count();
        let score = |count: &i64| match *count {
            count if count + 1 - least > self.constraint.max_skew.into() => {
                (self.constraint.when_unsatisfiable == WhenUnsatisfiable::ScheduleAnyway).then_some(PENALTY)
            }
            count if count == most => Some(-1),
            count if count == least && emptiest == 1 => Some(1),
            _ => Some(0),
        };
        self.counts.iter().map(score).collect()
    }
}
