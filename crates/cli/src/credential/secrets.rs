//! The member's Secrets that hold credentials, read again only when they change.

use std::collections::HashMap;

use fleetpost_api::names::{INVENTORY_TYPE, SYSTEM_NAMESPACE};
use fleetpost_runtime::watch::{self, Config, Event, LONG_WATCH_SECONDS};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

pub struct Secrets {
    api: Api<Secret>,
    held: HashMap<&'static str, Option<Secret>>,
    events: BoxStream<'static, Event<PartialObjectMeta<Secret>>>,
}

impl Secrets {
    pub fn new(member: Client) -> Self {
        let config = Config::default().fields(&format!("type!={INVENTORY_TYPE}")).timeout(LONG_WATCH_SECONDS);
        let events = watch::watch(Api::namespaced(member.clone(), SYSTEM_NAMESPACE), config);
        Self { api: Api::namespaced(member, SYSTEM_NAMESPACE), held: HashMap::new(), events }
    }

    pub async fn get(&mut self, name: &'static str) -> kube::Result<Option<&Secret>> {
        if !self.held.contains_key(name) {
            self.held.insert(name, self.api.get_opt(name).await?);
        }
        Ok(self.held[name].as_ref())
    }

    pub async fn apply(&mut self, name: &'static str, secret: Value) -> kube::Result<()> {
        self.held.remove(name);
        self.api.patch(name, &PatchParams::apply("fleetpost-agent").force(), &Patch::Apply(secret)).await.map(drop)
    }

    pub fn forget(&mut self) {
        self.held.clear();
    }

    /// Returns once a Secret that was read may have changed. An agent that reads none opens no watch.
    pub async fn changed(&mut self) {
        while !self.held.is_empty() {
            match self.events.next().await {
                Some(Event::Present(secret) | Event::Deleted(secret))
                    if self.held.contains_key(&*secret.name_any()) =>
                {
                    return self.forget();
                }
                Some(Event::Listed) => return self.forget(),
                Some(Event::Failed { cause, .. }) => {
                    tracing::warn!(cause, "cannot watch the credential Secrets; reading them again");
                    return self.forget();
                }
                _ => {}
            }
        }
        std::future::pending().await
    }
}
