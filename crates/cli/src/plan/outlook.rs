//! Comparing each placement's forecast with what its clusters have been sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use fleetpost_api::apply::ApplyType;
use fleetpost_api::delivery::{Delivery, DeliveryState};
use fleetpost_api::kinds::{FleetObject, MEMBER_CLUSTER};
use fleetpost_api::overrides::Override;
use fleetpost_api::placement::{Placement, PropagationPolicy, StrategyType};
use fleetpost_api::reference::{Name, ResourceId};
use fleetpost_core::manifest::Identity;
use fleetpost_core::overrides::OverrideError;
use fleetpost_core::plan::{self, Action, Change, Differ, Group, Objects};
use fleetpost_core::text;
use serde::Serialize;

use super::forecast::{Forecast, Forecaster, Target};
use super::future::{FutureHub, decode};
use super::touched::Touched;

#[derive(Serialize)]
pub struct Plan {
    /// What changes on the hub itself.
    pub hub: Vec<Change>,
    pub placements: Vec<Outlook>,
}

#[derive(Default, Serialize)]
pub struct Outlook {
    pub placement: ResourceId,
    pub gains: Vec<String>,
    pub loses: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Held>,
    pub notes: Vec<String>,
    pub groups: Vec<Group>,
}

#[derive(Serialize)]
pub struct Held {
    pub reason: &'static str,
    pub message: String,
}

/// An outlook before other placements have had their say about its deletions.
struct Draft {
    outlook: Outlook,
    changes: BTreeMap<String, Vec<Change>>,
    wanted: Vec<(String, Arc<Objects>)>,
}

pub async fn plan(hub: &FutureHub) -> Result<Plan> {
    let (mut forecaster, touched) = (Forecaster::new(hub).await?, Touched::by(hub).await?);
    let (mut drafts, mut differ) = (BTreeMap::new(), Differ::default());
    let placements = hub.all::<Placement>().await?;
    for placement in placements
        .iter()
        .filter(|placement| placement.metadata.deletion_timestamp.is_none() && touched.may_concern(placement))
    {
        let forecast = forecaster.forecast(placement).await?;
        drafts.insert(Name::of(&placement.metadata), draft(&mut forecaster, &mut differ, placement, forecast).await?);
    }
    for placement in deleted_placements(&forecaster).await? {
        let clusters = forecaster.seats(&placement).await?.into_iter().map(|seat| (seat, Target::Withdrawn)).collect();
        let mut draft =
            draft(&mut forecaster, &mut differ, &placement, Forecast { clusters, ..Forecast::default() }).await?;
        if placement.spec.strategy.delete_strategy.propagation_policy == PropagationPolicy::Abandon {
            draft.changes.values_mut().flatten().for_each(|change| change.spare("the placement abandons its objects"));
        }
        // Deleting a placement waits for neither a resumption nor a run.
        draft.outlook.notes.retain(|note| !note.starts_with(NOT_YET));
        drafts.insert(Name::of(&placement.metadata), draft);
    }
    spare_what_others_want(&mut forecaster, &mut drafts).await?;

    let outlooks = drafts.into_values().map(|draft| Outlook { groups: plan::group(draft.changes), ..draft.outlook });
    let is_news = |outlook: &Outlook| {
        hub.edits.contains_key(&Identity::of(&outlook.placement))
            || outlook.hold.is_some()
            || outlook.groups.len() + outlook.gains.len() + outlook.loses.len() > 0
    };
    Ok(Plan { hub: hub_changes(hub), placements: outlooks.filter(is_news).collect() })
}

fn hub_changes(hub: &FutureHub) -> Vec<Change> {
    let changes = hub.edits.iter().map(|(id, edit)| match (&edit.old, &edit.new) {
        (None, _) => Change::new(Action::Create, edit.id.clone()),
        (_, Some(_)) => Change::new(Action::Update, edit.id.clone()),
        (_, None) => {
            let leaves = id.is(MEMBER_CLUSTER.group, MEMBER_CLUSTER.name);
            let note = leaves.then(|| "it leaves the fleet, and keeps its workloads".to_owned());
            Change { note, ..Change::new(Action::Delete, edit.id.clone()) }
        }
    });
    changes.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Those that are deleted by name, and those that go with their namespace.
async fn deleted_placements(forecaster: &Forecaster<'_>) -> Result<Vec<Placement>> {
    let mut deleted = Vec::new();
    for (id, edit) in forecaster.hub.edits.iter().filter(|(_, edit)| edit.new.is_none()) {
        if id.is_namespace() {
            deleted.extend(forecaster.made_for::<Placement>(Some(&id.name), None).await?);
        } else if id.is_of::<Placement>() {
            deleted.extend(edit.old.as_ref().map(decode::<Placement>).transpose()?);
        }
    }
    Ok(deleted)
}

const NOT_YET: &str = "None of this happens until";

fn id_of<K: FleetObject>(Name { namespace, name }: Name) -> ResourceId {
    let kind = K::kind_in(namespace.as_deref());
    ResourceId { group: kind.group.into(), version: kind.version.into(), kind: kind.name.into(), namespace, name }
}

async fn draft(
    forecaster: &mut Forecaster<'_>,
    differ: &mut Differ,
    placement: &Placement,
    forecast: Forecast,
) -> Result<Draft> {
    let mut outlook = Outlook {
        placement: id_of::<Placement>(Name::of(&placement.metadata)),
        hold: forecast.hold.map(|hold| Held { reason: hold.reason, message: hold.message }),
        notes: forecast.shortfall.iter().map(|message| format!("The scheduler {message}.")).collect(),
        ..Outlook::default()
    };
    let (mut changes, mut wanted, mut silent, mut compared) = (BTreeMap::new(), Vec::new(), Vec::new(), HashMap::new());
    let nothing = Arc::new(Objects::new());
    for (seat, target) in &forecast.clusters {
        let (name, held) = (seat.name().to_owned(), seat.present().map(|delivery| &delivery.spec.parts[..]));
        let parts = held.unwrap_or_default();
        let after = match target {
            Target::Objects(Ok(after)) => after,
            Target::Withdrawn => &nothing,
            Target::Held | Target::Objects(Err(_)) => {
                if let Target::Objects(Err(error)) = target {
                    changes.insert(name.clone(), vec![override_failure(error)]);
                }
                wanted.push((name, Arc::new(forecaster.objects(parts).await?)));
                continue;
            }
        };
        match (held, target) {
            (None, Target::Objects(_)) => outlook.gains.push(name.clone()),
            (Some(_), Target::Withdrawn) => outlook.loses.push(name.clone()),
            _ => {}
        }
        let pair = (parts.iter().map(|part| &part.digest).collect::<Vec<_>>(), Arc::as_ptr(after));
        if !compared.contains_key(&pair) {
            compared.insert(pair.clone(), plan::compare(&forecaster.objects(parts).await?, after, differ));
        }
        let seen = compared.get(&pair).cloned().unwrap_or_default();
        silent.extend(Some(seat.name()).filter(|_| seat.is_silent() && !seen.is_empty()));
        changes.insert(name.clone(), seen);
        wanted.push((name, after.clone()));
    }

    let strategy = &placement.spec.strategy;
    if strategy.apply_strategy.type_ == ApplyType::ReportDiff {
        outlook.notes.push("The placement only reports differences, and writes nothing to members.".into());
        changes.values_mut().flatten().for_each(|change| change.spare("the placement writes nothing"));
    }
    if placement.spec.suspend {
        outlook.notes.push(format!("{NOT_YET} the placement is resumed."));
    }
    if strategy.type_ == StrategyType::External {
        outlook.notes.push(format!("{NOT_YET} a staged update run reaches each cluster."));
    }
    if !silent.is_empty() {
        outlook.notes.push(format!("Silent now, and changed only once heard from: {}.", text::list(silent)));
    }
    Ok(Draft { outlook, changes, wanted })
}

fn override_failure(OverrideError { name, message }: &OverrideError) -> Change {
    let note = Some(format!("{message}; the cluster keeps what it has"));
    Change { note, ..Change::new(Action::Fail, id_of::<Override>(name.clone())) }
}

/// An object stays on a cluster for as long as any placement wants it there.
async fn spare_what_others_want(forecaster: &mut Forecaster<'_>, drafts: &mut BTreeMap<Name, Draft>) -> Result<()> {
    let mut at_risk = HashMap::<String, HashMap<Identity, Option<Name>>>::new();
    for (cluster, changes) in drafts.values().flat_map(|draft| &draft.changes) {
        for change in changes.iter().filter(|change| change.action == Action::Delete) {
            at_risk.entry(cluster.clone()).or_default().insert(Identity::of(&change.object), None);
        }
    }
    if at_risk.is_empty() {
        return Ok(());
    }
    let mut wants = Vec::new();
    for delivery in forecaster.made_for::<Delivery>(None, None).await? {
        let spec = &delivery.spec;
        if spec.state == DeliveryState::Present
            && !drafts.contains_key(&spec.placement)
            && at_risk.contains_key(delivery.cluster())
        {
            wants.push((
                spec.placement.clone(),
                delivery.cluster().to_owned(),
                Arc::new(forecaster.objects(&spec.parts).await?),
            ));
        }
    }
    for (name, draft) in drafts.iter() {
        wants.extend(draft.wanted.iter().map(|(cluster, objects)| (name.clone(), cluster.clone(), objects.clone())));
    }
    for (placement, cluster, objects) in wants {
        let Some(at_risk) = at_risk.get_mut(&cluster) else { continue };
        for object in objects.iter() {
            at_risk.entry(Identity::of(&object.id)).and_modify(|keeper| *keeper = Some(placement.clone()));
        }
    }
    for (cluster, changes) in drafts.values_mut().flat_map(|draft| &mut draft.changes) {
        for change in changes {
            if let Some(Some(keeper)) =
                at_risk.get(cluster).and_then(|objects| objects.get(&Identity::of(&change.object)))
            {
                change.spare(&format!("the placement {keeper} wants it"));
            }
        }
    }
    Ok(())
}
