//! What the agent finds out about its cluster, by watching it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fleetpost_api::delivery::Leftover;
use fleetpost_core::member::PLACED_LABEL;
use fleetpost_core::member::planner::{Observation, Sighting};
use fleetpost_core::member::usage::{Amount, NodeStatus, PodSpec};
use fleetpost_runtime::watch::Config;
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use serde::Deserialize;
use serde_json::Value;

use crate::Agent;
use crate::raw::{self, built_in};

/// A restart of the member's API server is over sooner, and is not worth a report.
const OUTAGE: Duration = Duration::from_secs(5);

/// A table is absent until it has been listed.
#[derive(Default)]
pub struct Facts {
    pub nodes: Table<NodeStatus>,
    pub pods: Table<Amount>,
    /// With whether a Delivery's status may be about to show it.
    pub namespaces: Table<bool>,
    /// The namespaces that each Delivery's status shows on the hub.
    pub answered_namespaces: HashMap<Box<str>, Box<[String]>>,
    pub version: Option<String>,
    /// Why the member's API server does not answer.
    pub outage: Option<String>,
    /// Why the inventory cannot be read.
    pub inventory_fault: Option<String>,
    /// The first few, and how many there are.
    pub leftovers: Option<(Vec<Leftover>, usize)>,
}

impl Facts {
    /// Returns whether that is news.
    pub fn note_answer(&mut self, delivery: &str, shown: Box<[String]>) -> bool {
        let old = self.answered_namespaces.remove(delivery).unwrap_or_default();
        // The hub has lost sight of these, so there is nothing to wait for.
        for name in old.iter().filter(|name| !shown.contains(name)) {
            if let Some(is_awaited) = self.namespaces.as_mut().and_then(|all| all.get_mut(name.as_str())) {
                *is_awaited = false;
            }
        }
        let is_news = old != shown;
        self.answered_namespaces.extend((!shown.is_empty()).then(|| (delivery.into(), shown)));
        is_news
    }
}

pub type Table<Row> = Option<HashMap<Box<str>, Row>>;

pub async fn gather(agent: &Agent) {
    #[derive(Deserialize)]
    struct SlimNode {
        #[serde(default)]
        status: NodeStatus,
    }
    #[derive(Deserialize)]
    struct SlimPod {
        spec: PodSpec,
    }

    let member = &agent.member;
    let running = Config::default().fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed");
    let pods = raw::watch::<false>(member, &built_in::<Pod>(true), None, running);
    let nodes = raw::watch::<false>(member, &built_in::<Node>(false), None, Config::default());
    let active = Config::default().fields("status.phase=Active");
    let namespaces = raw::watch::<true>(member, &built_in::<Namespace>(false), None, active);

    // An upgrade restarts the API server, which breaks the watch.
    let nodes = nodes.then(|observation| async {
        if matches!(observation, Observation::Listed)
            && let Ok(version) = member.client.apiserver_version().await
        {
            agent.facts.send_modify(|facts| facts.version = Some(version.git_version));
        }
        observation
    });
    let mut failing_since = None;
    let namespaces = namespaces.inspect(|observation| {
        let outage = match observation {
            Observation::Listed => failing_since.take().and(None),
            Observation::Failed { cause, .. } if failing_since.get_or_insert_with(Instant::now).elapsed() > OUTAGE => {
                Some(format!("cannot watch the member's API server: {cause}"))
            }
            _ => return,
        };
        agent.facts.send_modify(|facts| facts.outage = outage);
    });
    let node = |json: &str| Some(serde_json::from_str::<SlimNode>(json).ok()?.status);
    let pod = |json: &str| Some(serde_json::from_str::<SlimPod>(json).ok()?.spec.requests());
    let is_placed =
        |json: &str| Some(serde_json::from_str::<Value>(json).ok()?["metadata"]["labels"][PLACED_LABEL].is_string());
    futures::join!(
        tabulate(agent, nodes.boxed(), |facts| &mut facts.nodes, node),
        tabulate(agent, pods, |facts| &mut facts.pods, pod),
        tabulate(agent, namespaces.boxed(), |facts| &mut facts.namespaces, is_placed),
    );
}

async fn tabulate<Row: Copy + PartialEq>(
    agent: &Agent,
    mut observations: BoxStream<'_, Observation>,
    table: fn(&mut Facts) -> &mut Table<Row>,
    read: fn(&str) -> Option<Row>,
) {
    let key = |sighting: &Sighting| match &sighting.namespace {
        Some(namespace) => format!("{namespace}/{}", sighting.name).into_boxed_str(),
        None => sighting.name.as_str().into(),
    };
    let (mut listing, mut last_cause) = (None, String::new());
    while let Some(observation) = observations.next().await {
        let (key, row) = match observation {
            Observation::Present(sighting) => (key(&sighting), read(&sighting.json)),
            Observation::Deleted(sighting) => (key(&sighting), None),
            Observation::Listing => {
                listing = Some(HashMap::new());
                continue;
            }
            Observation::Listed => {
                agent.facts.send_modify(|facts| *table(facts) = listing.take());
                continue;
            }
            Observation::Failed { cause, .. } => {
                if std::mem::replace(&mut last_cause, cause) != last_cause {
                    tracing::warn!(cause = last_cause, "cannot watch the member; retrying");
                }
                continue;
            }
        };
        match &mut listing {
            Some(listing) => listing.extend(row.map(|row| (key, row))),
            None => drop(agent.facts.send_if_modified(|facts| {
                let rows = table(facts).get_or_insert_default();
                row != if let Some(row) = row { rows.insert(key, row) } else { rows.remove(&key) }
            })),
        }
    }
}
