//! All the placements and members that the viewer may see, trouble first.

use anyhow::Result;
use fleetpost_api::condition;
use fleetpost_api::kinds::{MEMBER_CLUSTER, PLACEMENT};
use fleetpost_api::member::{HEALTHY, JOINED, MemberCluster};
use fleetpost_api::names::property;
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::Name;
use fleetpost_core::fold::Phase;
use serde::Serialize;

use super::placement::noted;
use super::{Query, Reader, State, Summary};

#[derive(Serialize)]
pub struct Overview {
    pub placements: Vec<Summary>,
    pub members: Vec<Member>,
    /// What could not be read, and so is missing.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub health: &'static str,
    #[serde(skip)]
    pub state: State,
    pub message: String,
    pub kubernetes_version: String,
    pub nodes: String,
    /// The keys of its taints.
    pub taints: Vec<String>,
    pub orphans: u32,
}

impl Member {
    fn of(member: &MemberCluster) -> Self {
        let status = member.status.as_ref();
        let conditions = status.map_or(&[][..], |status| &status.conditions);
        let (health, state, cause) = match () {
            () if !condition::is(conditions, JOINED, true) => ("NotJoined", State::Unknown, JOINED),
            () if condition::is(conditions, HEALTHY, true) => ("Healthy", State::Available, HEALTHY),
            () if condition::is(conditions, HEALTHY, false) => ("Unhealthy", State::Failed, HEALTHY),
            () => ("Silent", State::Silent, HEALTHY),
        };
        let property =
            |name| status.and_then(|status| Some(status.properties.get(name)?.value.clone())).unwrap_or_default();
        Self {
            name: Name::of(&member.metadata).name,
            health,
            state,
            message: condition::find(conditions, cause).map(|cause| cause.message.clone()).unwrap_or_default(),
            kubernetes_version: property(property::KUBERNETES_VERSION),
            nodes: property(property::NODE_COUNT),
            taints: member.spec.taints.iter().map(|taint| taint.key.clone()).collect(),
            orphans: status.and_then(|status| status.leftover_count).unwrap_or_default(),
        }
    }
}

impl Summary {
    /// The phase, on the scale of a key's state.
    pub fn state(&self) -> State {
        match self.verdict.phase {
            Phase::Stalled => State::Failed,
            Phase::Reconciling => State::Progressing,
            Phase::Unknown => State::Unknown,
            Phase::Ready => State::Available,
        }
    }
}

impl Overview {
    /// With a namespace, only its placements. A viewer who may not read every namespace gets that of their context.
    pub async fn read(reader: &Reader, namespace: Option<&str>) -> Result<Self> {
        let within = |namespace| reader.list::<Placement>(Query::within::<Placement>(namespace));
        let namespaced = async {
            if namespace.is_none()
                && let Ok(all) = reader.list(Query::everywhere(&PLACEMENT)).await
            {
                return Ok((all, None));
            }
            let own = namespace.unwrap_or(reader.client.default_namespace());
            let note =
                namespace.is_none().then(|| format!("Showing the ResourcePlacements of the namespace {own} only"));
            within(Some(own)).await.map(|placements| (placements, note))
        };
        let cluster_wide = async { if namespace.is_none() { within(None).await } else { Ok(Vec::new()) } };
        let members = reader.list::<MemberCluster>(Query::everywhere(&MEMBER_CLUSTER));
        let (namespaced, cluster_wide, members) = tokio::join!(namespaced, cluster_wide, members);
        let namespaced = match namespaced {
            Err(error) if namespace.is_some() || cluster_wide.is_err() => return Err(error),
            namespaced => namespaced,
        };

        let mut notes = Vec::new();
        let (namespaced, note) = noted(namespaced, &mut notes).unwrap_or_default();
        notes.extend(note);
        let placements = noted(cluster_wide, &mut notes).into_iter().flatten().chain(namespaced);
        let mut placements: Vec<_> = placements.map(|placement| Summary::of(&placement)).collect();
        placements.sort_by_key(Summary::state);
        let mut members: Vec<_> =
            noted(members, &mut notes).iter().flatten().map(|member| Member::of(member)).collect();
        members.sort_by_key(|member| member.state);
        Ok(Self { placements, members, notes })
    }
}
