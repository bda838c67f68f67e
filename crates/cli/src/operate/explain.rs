//! `fleetpost explain`.

use anyhow::{Result, ensure};
use fleetpost_core::text;
use serde::Serialize;

use super::target::Target;
use super::words;
use crate::fleet::{Cause, Detail, Key, PickGroup, Reader, Rollout, Summary};
use crate::output::{Exit, Output, Tone, harmless};

#[derive(clap::Args)]
pub struct Args {
    /// Only this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only this key: as status names it, an end of that such as deployment.yaml, or its object's [KIND/]NAME
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Explanation<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    run: Option<&'a Rollout>,
    picks: Vec<PickGroup>,
    /// Those that `--key` names.
    keys: Vec<&'a Key>,
    causes: Vec<Cause>,
    notes: &'a [String],
}

pub async fn run(args: Args) -> Result<Exit> {
    let (client, name) = args.target.connect().await?;
    let reader = Reader::once(client);
    let detail = Detail::read(&reader, &name).await?;
    let (grid, cluster) = (&detail.grid, args.cluster.as_deref());
    let mut explanation = Explanation {
        summary: &detail.summary,
        run: detail.run.as_ref(),
        picks: Vec::new(),
        keys: Vec::new(),
        causes: Vec::new(),
        notes: &detail.notes,
    };
    if args.key.is_none() || cluster.is_some() {
        explanation.picks = detail.picks(&reader, cluster).await;
    }
    match &args.key {
        None => explanation.causes = grid.causes(None, cluster),
        Some(words) => {
            explanation.keys = grid.keys.iter().filter(|key| key.answers_to(words)).collect();
            let known = text::list(grid.keys.iter().map(|key| &key.name));
            ensure!(!explanation.keys.is_empty(), "{name} has no key {words:?}; it has: {known}");
            explanation.causes =
                explanation.keys.iter().flat_map(|key| grid.causes(Some(&key.name), cluster)).collect();
        }
    }
    args.output.print(&explanation, |wide| explanation.text(wide))?;
    Ok(Exit::Success)
}

impl Explanation<'_> {
    fn text(&self, wide: bool) -> String {
        let mut out = words::heading(self.summary);
        for PickGroup { why, clusters } in &self.picks {
            out += &format!("\n{}\n  {}\n", Tone::Strong.paint(words::names(clusters, wide)), harmless(why));
        }
        out.extend(self.run.map(words::stages));
        for Key { name, resource, clusters, available, .. } in &self.keys {
            let counts = format!("available on {available} of {}", text::count(*clusters as usize, "cluster"));
            out += &format!("\n{} holds {}, {counts}\n", Tone::Strong.paint(name), harmless(&resource.to_string()));
        }
        out + &words::causes(&self.causes, wide) + &words::notes(self.notes)
    }
}
