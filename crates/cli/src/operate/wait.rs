//! `fleetpost wait`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleetpost_api::names::annotation;
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::Name;
use fleetpost_core::fold::Phase;
use fleetpost_core::fold::summary::PINNED;
use fleetpost_runtime::client::{describe, status_code};
use kube::Client;
use serde_json::json;

use super::edit::try_merge;
use super::target::{Target, Timeout};
use super::words;
use crate::fleet::{Detail, Reader, Summary, refusal};
use crate::output::{self, Exit, Tone, harmless, remark};

/// The next try often cures a refused apply.
const STALL_MUST_LAST: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Go on waiting while the placement is Stalled
    #[arg(long)]
    through_stalls: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy)]
pub enum Goal {
    CurrentContent,
    Pinned(i64),
}

impl Goal {
    fn is_reached(self, Summary { verdict, revision, .. }: &Summary) -> bool {
        match self {
            Self::CurrentContent => verdict.phase == Phase::Ready,
            Self::Pinned(pinned) => {
                *revision == Some(pinned) && (verdict.phase == Phase::Ready || verdict.reason == PINNED)
            }
        }
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    let (client, name) = args.target.connect().await?;
    until(&client, &name, Goal::CurrentContent, args.timeout, args.through_stalls).await
}

pub async fn until(client: &Client, name: &Name, goal: Goal, timeout: Timeout, through_stalls: bool) -> Result<Exit> {
    let mut waiter = Waiter { client, name, goal, through_stalls, said: String::new(), is_answered: false };
    let end = timeout.limit(waiter.wait()).await?;
    if let Some(summary) = end.as_ref().filter(|summary| goal.is_reached(summary)) {
        let state = match goal {
            Goal::CurrentContent => "is Ready".to_owned(),
            Goal::Pinned(revision) => format!("is at revision {revision}"),
        };
        output::print(&format!("{} {name} {}: {}\n", summary.kind, Tone::Good.paint(state), summary.progress()))?;
        return Ok(Exit::Success);
    }
    // A status that the hub has not vouched for may be an old Ready.
    if waiter.is_answered
        && let Ok(Detail { summary, grid, .. }) = Detail::read(&Reader::once(client.clone()), name).await
    {
        let causes = grid.causes(None, None);
        output::print(&(words::heading(&summary) + &words::causes(&causes[..causes.len().min(5)], false)))?;
    }
    remark(Tone::Bad, if end.is_some() { "stalled" } else { "timed out" }, waiter.said);
    Ok(Exit::Negative)
}

struct Waiter<'a> {
    client: &'a Client,
    name: &'a Name,
    goal: Goal,
    through_stalls: bool,
    /// The last line of progress.
    said: String,
    is_answered: bool,
}

impl Waiter<'_> {
    fn say(&mut self, progress: &str) {
        let progress = harmless(progress);
        if self.said != progress {
            remark(Tone::Faint, "waiting", &progress);
            self.said = progress;
        }
    }

    /// Asks the hub to check its content against the API server, and returns the placement's UID.
    async fn ask(&mut self) -> Result<Option<String>> {
        let request =
            json!({"metadata": {"annotations": {annotation::RECHECK: format!("{:016x}", rand::random::<u64>())}}});
        loop {
            match try_merge::<Placement>(self.client, self.name, &request).await {
                Ok(placement) => return Ok(placement.metadata.uid),
                Err(error) => match status_code(&error) {
                    Some(403) => {
                        return Err(refusal::explain::<Placement>(self.name, error))
                            .context("to be sure of the current content, wait must annotate the placement");
                    }
                    // The hub, and with it the webhook, may be restarting.
                    None | Some(429 | 500..) => self.say(&describe(&error)),
                    Some(_) => return Err(refusal::explain::<Placement>(self.name, error)),
                },
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Ends at the goal, or at a lasting stall.
    async fn wait(&mut self) -> Result<Summary> {
        loop {
            let uid = self.ask().await?;
            // The watch starts after the request, so any request that it shows is ours or a later one.
            if let Some(summary) = self.watch(&Reader::live(self.client.clone()), uid).await? {
                return Ok(summary);
            }
        }
    }

    /// Nothing, if the request has been removed unanswered.
    async fn watch(&mut self, reader: &Reader, uid: Option<String>) -> Result<Option<Summary>> {
        let query = crate::fleet::Query::within::<Placement>(self.name.namespace()).named(&self.name.name);
        let mut stalled_since = None;
        loop {
            match reader.list::<Placement>(query.clone()).await.map(|mut found| found.pop()) {
                Err(error) => self.say(&error.to_string()),
                Ok(found) => {
                    let placement =
                        found.filter(|found| found.metadata.uid == uid).context("the placement was deleted")?;
                    ensure!(placement.metadata.deletion_timestamp.is_none(), "the placement is being deleted");
                    let Some(asked) = placement.requested_recheck() else { return Ok(None) };
                    let answered = placement.status.as_ref().and_then(|status| status.last_handled_recheck.as_deref());
                    self.is_answered = answered == Some(asked);
                    let summary = Summary::of(&placement);
                    let is_stalled =
                        self.is_answered && summary.verdict.phase == Phase::Stalled && !self.through_stalls;
                    stalled_since = is_stalled.then(|| stalled_since.unwrap_or_else(Instant::now));
                    let gives_up = stalled_since.is_some_and(|since| since.elapsed() >= STALL_MUST_LAST);
                    if self.is_answered && self.goal.is_reached(&summary) || gives_up {
                        return Ok(Some(summary));
                    }
                    self.say(&match self.is_answered {
                        true => format!("{}. {}", summary.progress(), summary.verdict.message),
                        false => "the hub has yet to confirm that it has the current content".to_owned(),
                    });
                }
            }
            reader.changed().await;
        }
    }
}
