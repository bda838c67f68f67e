//! A bounded look at the Pods and Events of a workload that is not available.

use fleetpost_api::LabelSelector;
use fleetpost_core::member::health::diagnosis;
use fleetpost_core::member::live::Live;
use fleetpost_core::member::planner::Target;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::Resource;
use kube::core::Selector;
use serde_json::{Value, json};

use super::{Member, Request, escape};
use crate::raw::built_in;

const MOST_OBJECTS: usize = 50;

impl Member {
    /// What cannot be read is passed over: the workload's own state is reported in any case.
    pub(super) async fn diagnose(&self, target: &Target, live: &Live) -> Option<String> {
        let object = live.object();
        let selector = match target.id.kind.as_str() {
            "Pod" | "Service" | "PersistentVolumeClaim" => None,
            "ReplicationController" => pod_selector(json!({"matchLabels": object["spec"]["selector"]})),
            _ => pod_selector(object["spec"]["selector"].clone()),
        };
        let pods = match selector {
            Some(selector) => self.list_a_few::<Pod>(target, "labelSelector", &selector).await,
            None => Vec::from_iter((target.id.kind == "Pod").then(|| object.clone())),
        };
        let (cause, subject) = match diagnosis::of_pods(&pods) {
            Some((cause, pod)) if !diagnosis::needs_events(pod) => return Some(cause),
            Some((cause, pod)) => (Some(cause), pod),
            None => (None, &object),
        };
        let warnings = format!("type=Warning,involvedObject.uid={}", subject["metadata"]["uid"].as_str()?);
        diagnosis::of_events(&self.list_a_few::<Event>(target, "fieldSelector", &warnings).await).or(cause)
    }

    async fn list_a_few<K: Resource<DynamicType = ()>>(&self, target: &Target, by: &str, selector: &str) -> Vec<Value> {
        let collection = self.collection(&built_in::<K>(true), target.id.namespace.as_deref());
        let url = format!("{collection}?limit={MOST_OBJECTS}&{by}={}", escape(selector));
        match self
            .get::<Value>(Request { url, ..Request::default() })
            .await
            .map(|mut list| list.get_mut("items").map(Value::take))
        {
            Ok(Some(Value::Array(items))) => items,
            _ => Vec::new(),
        }
    }
}

fn pod_selector(selector: Value) -> Option<String> {
    let selector = Selector::try_from(serde_json::from_value::<LabelSelector>(selector).ok()?).ok()?;
    Some(selector.to_string()).filter(|selector| !selector.is_empty())
}
