//! Reading a placement's selection from the hub.

mod assemble;
mod find;
mod recheck;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::ensure;
use fleetpost_api::envelope::Envelope;
use fleetpost_api::kinds::{FleetObject, Kind};
use fleetpost_api::reference::{Name, ResourceId};
use fleetpost_core::select::{self, Hold, Source, is_envelope};
use futures::{StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use kube::Api;

use super::Pass;
use super::content::Content;
use crate::objects::{KindWatch, Metadata, Topic};
use crate::state::Hub;

/// How often a selection that could not be read is tried again, since nothing announces that it can be.
const RETRY: SignedDuration = SignedDuration::from_secs(5);
const MOST_OBJECTS_CONFIRMED: usize = 200;

#[derive(Default)]
pub struct Memo {
    pub content: Content,
    /// The placement's generation when the content was read.
    generation: Option<i64>,
    /// Whether it was read in this pass.
    pub is_fresh: bool,
    pub held_since: Option<Timestamp>,
    retry_at: Option<Timestamp>,
    sources: Sources,
    /// What was selected when the last revision was cut.
    last_cut: Option<Vec<ResourceId>>,
    recheck: recheck::Memo,
}

/// What a selection was read from.
#[derive(Default)]
struct Sources {
    topics: HashSet<Topic>,
    watches: Vec<Arc<KindWatch>>,
    /// Stripped objects, each with the resource version that the cache showed when it was fetched. They are kept as
    /// text, which is a tenth of the size of their trees.
    bodies: HashMap<ResourceId, (Option<String>, Arc<str>)>,
    /// The resource version of each selected plain object, and the generation of each envelope.
    versions: Vec<(ResourceId, Option<String>)>,
}

/// One reading of a selection.
struct Reader<'a> {
    hub: &'a Arc<Hub>,
    pass_name: &'a Name,
    before: &'a mut Memo,
    /// The groups and kinds in the newest revision.
    delivered: &'a [fleetpost_api::snapshot::GroupKind],
    sources: Sources,
    hold: Option<Hold>,
    /// Whether the hold may end with no object changing.
    retry: bool,
}

impl Reader<'_> {
    /// Called before each read, so that no change can fall between the two.
    fn subscribe(&mut self, topic: Topic) {
        self.hub.subscribers.add(topic.clone(), self.pass_name.clone());
        self.before.sources.topics.insert(topic.clone());
        self.sources.topics.insert(topic);
    }

    fn hold_and_retry(&mut self, hold: Hold) {
        self.retry = true;
        self.hold(hold);
    }
}

impl Memo {
    pub fn unsubscribe(&self, hub: &Hub, placement: &Name) {
        hub.subscribers.refile(placement, self.sources.topics.iter().cloned(), []);
    }
}

impl Pass<'_> {
    pub(super) fn content(&self) -> &Content {
        &self.memo.selection.content
    }

    /// Reads the selection again, if anything that it rests on has changed.
    pub(super) async fn select(&mut self) -> anyhow::Result<()> {
        let memo = &mut self.memo.selection;
        let is_stale = self.hub.stale.remove(&self.name).is_some() || memo.retry_at.is_some_and(|at| at <= self.now);
        memo.is_fresh = is_stale || memo.generation != self.placement.metadata.generation;
        if memo.is_fresh {
            // Until this reading succeeds, every pass tries again.
            memo.generation = None;
            let delivered = self.history.values().next_back().map_or(&[][..], |newest| &newest.spec.kinds);
            let (hub, pass_name, placement) = (self.hub, &self.name, &*self.placement);
            let mut reader = Reader {
                hub,
                pass_name,
                before: memo,
                delivered,
                sources: Sources::default(),
                hold: None,
                retry: false,
            };
            let found = select::find(&mut reader, placement).await?;
            let content = reader.assemble(found).await?;
            let Reader { sources, retry, .. } = reader;
            hub.subscribers.refile(pass_name, memo.sources.topics.drain(), sources.topics.iter().cloned());
            if !content.digests().eq(memo.content.digests()) {
                self.memo.revisions.pace.changed(self.now);
            }
            memo.held_since = content.hold.as_ref().map(|_| memo.held_since.unwrap_or(self.now));
            memo.retry_at = retry.then(|| self.now + RETRY);
            (memo.content, memo.sources, memo.generation) = (content, sources, placement.metadata.generation);
        }
        self.wake(self.memo.selection.retry_at);
        Ok(())
    }

    /// Checks with the API server that what the content lacks was not lost to a deletion that is sweeping the hub: a
    /// namespace loses its objects kind by kind, and the caches may show that before they show why.
    pub(super) async fn confirm_drops(&mut self) -> anyhow::Result<()> {
        let memo = &self.memo.selection;
        let now: HashSet<_> = memo.content.selected.iter().collect();
        let dropped: Vec<_> = memo.last_cut.iter().flatten().filter(|id| !now.contains(id)).collect();
        if !self.history.is_empty() && (memo.last_cut.is_none() || !dropped.is_empty()) {
            let selected =
                now.iter().filter(|id| id.group.is_empty() && id.kind == "Namespace").map(|id| id.name.as_str());
            let losing =
                |name: &&str| memo.last_cut.is_none() || dropped.iter().any(|id| id.namespace.as_deref() == Some(name));
            let namespaces = Api::<k8s_openapi::api::core::v1::Namespace>::all(self.hub.client.clone());
            for name in selected.chain(self.name.namespace()).filter(losing).collect::<BTreeSet<_>>() {
                ensure!(
                    namespaces.get_metadata(name).await?.metadata.deletion_timestamp.is_none(),
                    "the namespace {name} is being deleted"
                );
            }
            if memo.last_cut.is_none() || dropped.iter().any(|id| is_envelope(&id.group, &id.kind)) {
                for kind in Envelope::KINDS {
                    ensure!(!is_being_uninstalled(self.hub, kind).await?, "the CRD of {} is being deleted", kind.name);
                }
            }
        }
        self.memo.selection.last_cut = Some(self.content().selected.clone());
        Ok(())
    }

    /// Checks with the API server that the content is not older than something that was created just now.
    pub(super) async fn confirm_versions(&mut self) -> anyhow::Result<()> {
        let hub = self.hub;
        let confirm = |(id, version): (ResourceId, Option<String>)| async move {
            let api = hub.discovery.resolve_object(&id).await?.api::<Metadata>(&hub.client, id.namespace.as_deref());
            let live = api.get_opt(&id.name).await?.and_then(|live| version_of(&id, &live.metadata));
            ensure!(live == version, "the cache is behind on {id}");
            Ok(())
        };
        let versions: Vec<_> =
            self.memo.selection.sources.versions.iter().take(MOST_OBJECTS_CONFIRMED).cloned().collect();
        let confirmed: anyhow::Result<()> =
            futures::stream::iter(versions).map(confirm).buffer_unordered(8).try_collect().await;
        if confirmed.is_err() {
            hub.stale.insert(self.name.clone());
        }
        confirmed
    }
}

/// An envelope's resource version changes with every status that we write.
fn version_of(id: &ResourceId, metadata: &fleetpost_api::ObjectMeta) -> Option<String> {
    if is_envelope(&id.group, &id.kind) {
        metadata.generation.map(|generation| generation.to_string())
    } else {
        metadata.resource_version.clone()
    }
}

pub async fn is_being_uninstalled(hub: &Hub, kind: &Kind) -> kube::Result<bool> {
    let definitions = Api::<Metadata>::all_with(hub.client.clone(), &crate::catalogue::definitions());
    let definition = definitions.get_opt(&format!("{}.{}", kind.plural, kind.group)).await?;
    Ok(definition.is_none_or(|definition| definition.metadata.deletion_timestamp.is_some()))
}
