//! The affinity score: how much a PickN placement prefers a cluster.

use fleetpost_api::policy::{Preference, SortOrder};

use super::{Cluster, Request};
use crate::quantity::Quantity;

pub(super) struct Scorer<'a> {
    /// Each with the fleet's lowest and highest value of the property that it sorts by.
    preferences: Vec<(&'a Preference, Option<(Quantity, Quantity)>)>,
}

impl<'a> Scorer<'a> {
    pub fn new(request: &Request<'a>) -> Self {
        let extremes = |preference: &Preference| {
            let sorter = preference.preference.property_sorter.as_ref()?;
            let values = request.clusters.iter().filter_map(|cluster| property(cluster, &sorter.name));
            values.map(|value| (value, value)).reduce(|(low, high), (value, _)| (low.min(value), high.max(value)))
        };
        let preferred = request.policy.cluster_affinity().into_iter().flat_map(|affinity| &affinity.preferred);
        Self { preferences: preferred.map(|preference| (preference, extremes(preference))).collect() }
    }

    /// An `excused` cluster gets the best score that a property it has failed to report could have earned.
    pub fn score(&self, cluster: &Cluster, excused: bool) -> i32 {
        let points = |(Preference { weight, preference }, extremes): &(&Preference, Option<(Quantity, Quantity)>)| {
            if !cluster.has_labels_of(preference) {
                return 0;
            }
            let Some(sorter) = &preference.property_sorter else {
                return *weight;
            };
            match property(cluster, &sorter.name).zip(*extremes) {
                Some((value, (low, high))) if low < high => {
                    let fraction = (value - low).to_f64() / (high - low).to_f64();
                    let share = if sorter.sort_order == SortOrder::Descending { fraction } else { 1.0 - fraction };
                    (f64::from(*weight) * share).round() as i32
                }
                None if excused => (*weight).max(0),
                _ => 0,
            }
        };
        self.preferences.iter().map(points).fold(0, i32::saturating_add)
    }
}

fn property(cluster: &Cluster, name: &str) -> Option<Quantity> {
    Quantity::parse(cluster.properties.get(name)?).ok()
}
