//! ConfigMaps, and the two ways of getting them onto the members.

use anyhow::Result;
use fleetpost_sandbox::{Fleet, Rest};
use futures::future::try_join_all;
use serde_json::{Map, Value, json};

use super::arrival;
use super::profile::{self, Cost};
use crate::manifests::{self, PLACEMENT_API, new_stamp};
use crate::{at_a_time, calm};

pub const KEYS: usize = 50;
const REQUESTS_AT_A_TIME: usize = 8;

#[derive(Clone, Copy)]
pub struct Shape {
    /// Each has a placement of its own.
    pub namespaces: usize,
    /// In each namespace.
    pub envelopes: usize,
    /// In each ConfigMap.
    pub bytes: usize,
}

impl Shape {
    pub const FIFTY: Self = Self { namespaces: 1, envelopes: 1, bytes: 1024 };
    pub const THOUSAND: Self = Self { namespaces: 20, ..Self::FIFTY };
}

pub struct Workload {
    pub namespaces: Vec<String>,
    /// Each run of [`KEYS`] is one envelope.
    pub config_maps: Vec<Value>,
    /// What the ConfigMaps that changed last carry.
    pub stamp: String,
    changed: usize,
    shape: Shape,
}

impl Workload {
    pub fn new(shape: Shape) -> Self {
        let id = new_stamp();
        let namespaces = (0..shape.namespaces).map(|index| format!("bench-{id}-{index}")).collect();
        let count = shape.namespaces * shape.envelopes * KEYS;
        let mut workload = Self { namespaces, config_maps: vec![Value::Null; count], stamp: id, changed: 0, shape };
        workload.change(count);
        workload
    }

    /// Gives the first `count` ConfigMaps new content.
    pub fn change(&mut self, count: usize) {
        (self.stamp, self.changed) = (new_stamp(), count);
        for (index, config_map) in self.config_maps.iter_mut().enumerate().take(count) {
            let namespace = &self.namespaces[index / (self.shape.envelopes * KEYS)];
            *config_map = manifests::config_map(namespace, &format!("item-{index}"), self.shape.bytes, &self.stamp);
        }
    }

    pub fn envelopes(&self) -> Vec<Value> {
        let envelope = |(index, config_maps): (usize, &[Value])| {
            let keys = config_maps.iter().enumerate().map(|(key, manifest)| (format!("{key}.yaml"), manifest.clone()));
            json!({
                "apiVersion": PLACEMENT_API,
                "kind": "ResourceEnvelope",
                "metadata": {"namespace": config_maps[0]["metadata"]["namespace"], "name": format!("envelope-{index}")},
                "data": keys.collect::<Map<_, _>>(),
            })
        };
        self.config_maps.chunks(KEYS).enumerate().map(envelope).collect()
    }

    pub fn namespace_objects(&self) -> Vec<Value> {
        self.namespaces.iter().map(|name| manifests::namespace(name)).collect()
    }

    /// Puts the envelopes on the hub, then times the placements.
    pub async fn place(&self, fleet: &Fleet) -> Result<Cost> {
        apply_all(&fleet.hub.admin, &self.namespace_objects()).await?;
        apply_all(&fleet.hub.admin, &self.envelopes()).await?;
        calm().await;
        let placements: Vec<Value> = self.namespaces.iter().map(|name| manifests::placement(name)).collect();
        self.through_hub(fleet, &placements).await
    }

    /// Times the last [`Self::change`], from the start of the write to the hub.
    pub async fn update(&self, fleet: &Fleet) -> Result<Cost> {
        self.through_hub(fleet, &self.envelopes()[..self.changed.div_ceil(KEYS)]).await
    }

    async fn through_hub(&self, fleet: &Fleet, objects: &[Value]) -> Result<Cost> {
        let ready = async {
            for (index, namespace) in self.namespaces.iter().enumerate() {
                for envelope in (0..self.shape.envelopes).map(|offset| index * self.shape.envelopes + offset) {
                    fleet.wait_true("resourceenvelope", &format!("{namespace}/envelope-{envelope}"), "Ready").await?;
                }
                fleet.wait_true("crp", namespace, "Ready").await?;
            }
            Ok(())
        };
        self.measure(fleet, apply_all(&fleet.hub.admin, objects), ready).await
    }

    async fn measure(
        &self,
        fleet: &Fleet,
        action: impl Future<Output = Result<()>>,
        ready: impl Future<Output = Result<()>>,
    ) -> Result<Cost> {
        let cost = profile::of(fleet, arrival::time(&members(fleet), &self.stamp, self.changed, action), ready).await?;
        calm().await;
        Ok(cost)
    }

    /// The floor of [`Self::place`].
    pub async fn create_directly(&self, fleet: &Fleet) -> Result<Cost> {
        self.directly(fleet, &self.namespace_objects()).await
    }

    /// The floor of [`Self::update`].
    pub async fn update_directly(&self, fleet: &Fleet) -> Result<Cost> {
        self.directly(fleet, &[]).await
    }

    async fn directly(&self, fleet: &Fleet, namespaces: &[Value]) -> Result<Cost> {
        let members = members(fleet);
        let applies = members.iter().map(|member| async move {
            apply_all(member, namespaces).await?;
            apply_all(member, &self.config_maps[..self.changed]).await
        });
        self.measure(fleet, async { try_join_all(applies).await.map(drop) }, async { Ok(()) }).await
    }
}

fn members(fleet: &Fleet) -> Vec<Rest> {
    fleet.members.iter().map(|member| member.cluster.admin.clone()).collect()
}

pub async fn apply_all(cluster: &Rest, objects: &[Value]) -> Result<()> {
    let applies = objects.iter().map(|object| async { cluster.apply(object).await.map(drop) });
    at_a_time(REQUESTS_AT_A_TIME, applies).await.map(drop)
}
