//! The scheduler alone, on a fleet far larger than the one that is running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use fleetpost_core::schedule::{Cluster, Held, Request, schedule};
use serde_json::json;

use crate::report::{Samples, Unit, figure};

const MEMORY: &str = "resources.kubernetes-fleet.io/available-memory";

pub fn run(samples: usize) -> Result<()> {
    let cluster = |number: usize| Cluster {
        name: format!("cluster-{number:04}"),
        labels: [("env", number % 5 / 4), ("region", number % 7), ("zone", number % 53)]
            .map(|(key, value)| (key.to_owned(), value.to_string()))
            .into(),
        properties: [(MEMORY.to_owned(), format!("{}Mi", number * 7919 % 65_536))].into(),
        ..Cluster::default()
    };
    let clusters: Vec<_> = (0..5000).map(cluster).map(Arc::new).collect();
    let policy = serde_json::from_value(json!({
        "placementType": "PickN",
        "numberOfClusters": 100,
        "topologySpreadConstraints": [{"topologyKey": "region"}, {"topologyKey": "zone"}],
        "affinity": {"clusterAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [{
                "labelSelector": {"matchLabels": {"env": "0"}},
                "propertySelector": {"matchExpressions": [{"name": MEMORY, "operator": "Gt", "values": ["1Gi"]}]},
            }]},
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "preference": {"propertySorter": {"name": MEMORY, "sortOrder": "Descending"}}},
            ],
        }},
    }))?;
    let (mut held, holding, barred) = (BTreeMap::new(), BTreeSet::new(), BTreeMap::new());
    for (measure, target) in
        [("Choosing 100 of 5,000 clusters with spread", Some(20.0)), ("Confirming that choice", None)]
    {
        let (policy, clusters, holding, barred) = (&policy, &clusters[..], &holding, &barred);
        let request = Request { policy, namespace: None, limit: None, clusters, held: &held, holding, barred };
        let mut times = Samples::default();
        let mut picks = BTreeMap::new();
        for _ in 0..samples {
            let start = Instant::now();
            picks = schedule(&request).picks;
            times.push(start.elapsed());
        }
        ensure!(picks.len() == 100, "the scheduler picked {} clusters", picks.len());
        figure(measure, times.median() * 1000.0, Unit::Milliseconds, target);
        held = picks.into_iter().map(|(name, pick)| (name, Held { pick, shipped: true })).collect();
    }
    Ok(())
}
