//! Why clusters were or were not picked.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleetpost_api::kinds::MEMBER_CLUSTER;
use fleetpost_api::member::MemberCluster;
use fleetpost_core::membership;
use fleetpost_core::rollout::seating;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use serde::Serialize;

use super::{Detail, Query, Reader};

#[derive(Debug, Serialize)]
pub struct PickGroup {
    pub why: String,
    pub clusters: Vec<String>,
}

impl Detail {
    /// For every cluster, or only for one. Those with the same answer are together, and the picked ones come first.
    pub async fn picks(&self, reader: &Reader, only: Option<&str>) -> Vec<PickGroup> {
        let answers = self.ask_scheduler(reader, only).await.unwrap_or_else(|| self.reported_picks(only));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (cluster, why) in answers {
            groups.entry((why.starts_with("not"), why)).or_default().push(cluster);
        }
        groups.into_iter().map(|((_, why), clusters)| PickGroup { why, clusters }).collect()
    }

    /// Nothing, unless the viewer may read all that the scheduler does.
    async fn ask_scheduler(&self, reader: &Reader, only: Option<&str>) -> Option<BTreeMap<String, String>> {
        let seats = self.seats.as_ref()?;
        let members = reader.list::<MemberCluster>(Query::everywhere(&MEMBER_CLUSTER)).await.ok()?;
        let clusters: Vec<_> = members.iter().map(|member| Arc::new(membership::recorded(member).0)).collect();
        let namespace = match self.summary.name.namespace() {
            Some(name) => Some(Api::<Namespace>::all(reader.client.clone()).get_metadata(name).await.ok()?.metadata),
            None => None,
        };
        let (imposed, _) = seating::admit(&self.placement, namespace.as_ref());
        let everyone = clusters.iter().map(|cluster| &cluster.name).chain(&self.placement.spec.policy.cluster_names);
        let names = only.map_or_else(|| everyone.map(String::as_str).collect(), |name| vec![name]);
        Some(seating::explain(&self.placement, imposed.cluster_selector.as_ref(), &clusters, seats, &names))
    }

    fn reported_picks(&self, only: Option<&str>) -> BTreeMap<String, String> {
        let picked = self.grid.columns.iter().map(|column| (column.name.clone(), "picked".to_owned()));
        let rejected = self.placement.status.iter().flat_map(|status| &status.rejected_clusters);
        let rejected = rejected.map(|one| (one.cluster_name.clone(), format!("not picked: {}", one.message)));
        let mut answers: BTreeMap<_, _> = picked.chain(rejected).collect();
        let Some(only) = only else { return answers };
        let unknown = || "not among the clusters that the placement's status names".to_owned();
        [(only.to_owned(), answers.remove(only).unwrap_or_else(unknown))].into()
    }
}
