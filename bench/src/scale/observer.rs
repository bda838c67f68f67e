//! Timing by watching conditions on the hub.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleetpost_api::{Condition, ObjectMeta};
use futures::StreamExt;
use kube::api::{ApiResource, GroupVersionKind, Object};
use kube::core::NotUsed;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// Leaves the long rest of a status undecoded.
#[derive(Clone, Debug, Default, Deserialize)]
struct Conditions {
    #[serde(default)]
    conditions: Vec<Condition>,
}

/// When each object of one kind was first seen with one condition true.
pub struct Observer {
    condition: &'static str,
    seen: watch::Receiver<HashMap<String, Instant>>,
    task: JoinHandle<()>,
}

impl Observer {
    pub fn start(hub: Client, kind: &str, condition: &'static str) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("placement.kubernetes-fleet.io", "v1beta1", kind));
        let api = Api::<Object<NotUsed, Conditions>>::all_with(hub, &resource);
        let (sender, seen) = watch::channel(HashMap::new());
        let objects = watcher(api, watcher::Config::default()).default_backoff().applied_objects();
        let task = tokio::spawn(objects.for_each(move |object| {
            if let Ok(Object { metadata: ObjectMeta { name: Some(name), .. }, status: Some(status), .. }) = object
                && status.conditions.iter().any(|found| found.type_ == condition && found.status == "True")
            {
                sender.send_modify(|seen| {
                    seen.entry(name).or_insert_with(Instant::now);
                });
            }
            std::future::ready(())
        }));
        Self { condition, seen, task }
    }

    /// How many objects have had the condition.
    pub fn count(&self) -> usize {
        self.seen.borrow().len()
    }

    /// The time from the start of `create` until the object that it creates has the condition.
    pub async fn time<T>(&self, name: &str, create: impl Future<Output = Result<T>>) -> Result<Duration> {
        let start = Instant::now();
        create.await?;
        let mut seen = self.seen.clone();
        let seen = tokio::time::timeout(Duration::from_secs(900), seen.wait_for(|seen| seen.contains_key(name))).await;
        Ok(seen.with_context(|| format!("{name} did not become {}", self.condition))??[name] - start)
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.task.abort();
    }
}
