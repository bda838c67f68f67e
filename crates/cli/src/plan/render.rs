//! `fleetpost render`.

use anyhow::{Result, ensure};
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::Name;
use fleetpost_core::{plan, yaml};
use serde_json::json;

use super::forecast::{Forecaster, Target};
use super::future::{FutureHub, Proposal};
use crate::connection::Connection;
use crate::output::{self, Exit, Format, Output, Tone, harmless, remark};

#[derive(clap::Args)]
pub struct Args {
    /// Only this ClusterResourcePlacement, or with --namespace this ResourcePlacement; by default, all of both
    placement: Option<String>,
    /// The member cluster
    #[arg(long, value_name = "NAME")]
    cluster: String,
    /// Print the values of Secrets, instead of masking them
    #[arg(long)]
    show_secrets: bool,
    #[command(flatten)]
    proposal: Proposal,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> Result<Exit> {
    let hub = FutureHub::new(&args.connection, &args.proposal).await?;
    let mut forecaster = Forecaster::new(&hub).await?;
    ensure!(forecaster.is_member(&args.cluster), "the fleet has no cluster {}", args.cluster);
    let asked = args.placement.as_deref().map(|name| Name::new(args.connection.namespace.as_deref(), name));
    let mut placements = hub.all::<Placement>().await?;
    placements.retain(|placement| {
        placement.metadata.deletion_timestamp.is_none()
            && asked.as_ref().is_none_or(|name| *name == Name::of(&placement.metadata))
    });
    if let Some(name) = &asked {
        ensure!(!placements.is_empty(), "there is no placement {name}");
    }

    let (mut manifests, mut problems) = (Vec::new(), Vec::new());
    for placement in &placements {
        let (name, forecast) = (Name::of(&placement.metadata), forecaster.forecast(placement).await?);
        let objects = match forecast.clusters.into_iter().find(|(seat, _)| seat.name() == args.cluster) {
            None | Some((_, Target::Withdrawn)) => {
                problems.extend(asked.iter().map(|name| format!("{name}: it does not pick {}", args.cluster)));
                continue;
            }
            Some((_, Target::Objects(Ok(objects)))) => objects.to_vec(),
            Some((seat, target)) => {
                if let Target::Objects(Err(error)) = target {
                    problems.push(format!("{name}: {error}; the cluster keeps what it has"));
                }
                forecaster.objects(seat.present().map_or(&[][..], |delivery| &delivery.spec.parts)).await?
            }
        };
        problems.extend(forecast.hold.map(|hold| format!("{name}: on hold: {}", hold.message)));
        for (object, fault) in objects.iter().zip(plan::faults(&objects)) {
            let origin =
                format!("{name}: {}", object.source().map_or_else(|| object.id.to_string(), ToString::to_string));
            match fault {
                Some(fault) => problems.push(format!("{origin}: {fault}")),
                None => manifests.push((origin, object.manifest())),
            }
        }
    }
    if !args.show_secrets {
        manifests.iter_mut().for_each(|(_, manifest)| plan::mask(manifest));
    }
    problems.iter().for_each(|problem| remark(Tone::Warning, "warning", problem));
    output::print(&if args.output.format == Some(Format::Json) {
        let items: Vec<_> = manifests.into_iter().map(|(_, manifest)| manifest).collect();
        format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": items}))
    } else {
        manifests
            .iter()
            .map(|(origin, manifest)| format!("---\n# {}\n{}", harmless(origin), yaml::write(manifest)))
            .collect()
    })?;
    Ok(Exit::success_if(problems.is_empty()))
}
