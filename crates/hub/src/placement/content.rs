//! What a placement's selectors yield, as parts.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use fleetpost_api::part::PartRef;
use fleetpost_api::reference::{Name, ResourceId};
use fleetpost_api::snapshot::{GroupKind, SnapshotSpec};
use fleetpost_core::overrides::Frozen;
use fleetpost_core::part::Encoded;
use fleetpost_core::select::Hold;
use futures::{StreamExt, TryStreamExt};

use crate::parts::{PartStore, Stored};

#[derive(Default)]
pub struct Content {
    pub selected: Vec<ResourceId>,
    pub parts: Vec<SourcePart>,
    /// The overrides that select any of it, each with the objects that it selects.
    pub overrides: Vec<(Frozen, Vec<ResourceId>)>,
    pub overrides_part: Option<Payload>,
    /// Names every object, for agents to keep until the content reaches them.
    pub outline: Option<Payload>,
    /// The objects in the outline, as their manifests name them.
    pub objects: Arc<HashSet<ResourceId>>,
    pub kinds: BTreeSet<GroupKind>,
    /// Why this must not become a revision. It then holds whatever could be selected.
    pub hold: Option<Hold>,
}

#[derive(Clone)]
pub struct SourcePart {
    pub envelope: Option<EnvelopeVersion>,
    pub payload: Payload,
}

/// All that an envelope's part is made from.
#[derive(Clone, Debug, PartialEq)]
pub struct EnvelopeVersion {
    pub name: Name,
    pub uid: Option<String>,
    pub generation: Option<i64>,
    pub prune: Option<String>,
    /// The resource version of each Secret that it takes values from.
    pub secrets: Vec<Option<String>>,
}

#[derive(Clone)]
pub enum Payload {
    Encoded(Arc<Encoded>),
    Stored(Stored),
}

impl Payload {
    pub fn digest(&self) -> &str {
        match self {
            Self::Encoded(encoded) => &encoded.digest,
            Self::Stored(stored) => &stored.digest,
        }
    }

    /// False if it was stored, and someone has deleted it.
    pub fn is_at_hand(&self, parts: &PartStore) -> bool {
        !matches!(self, Self::Stored(stored) if !parts.exist(&stored.reference().secrets))
    }

    pub async fn store(&mut self, parts: &PartStore) -> anyhow::Result<PartRef> {
        let stored = match self {
            Self::Encoded(encoded) => parts.store(encoded).await?,
            Self::Stored(stored) => stored.clone(),
        };
        let reference = stored.reference();
        *self = Self::Stored(stored);
        Ok(reference)
    }
}

impl Content {
    pub fn digests(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| &part.payload).chain(&self.overrides_part).map(Payload::digest)
    }

    pub fn is_in(&self, snapshot: &SnapshotSpec) -> bool {
        self.digests().eq(snapshot.parts.iter().chain(&snapshot.overrides).map(|part| part.digest.as_str()))
    }

    /// Stores the parts, and describes them as a revision that is yet to be numbered.
    pub async fn store(&mut self, store: &PartStore) -> anyhow::Result<SnapshotSpec> {
        let writes: Vec<_> = self.parts.iter_mut().map(|part| part.store(store)).collect();
        let parts = futures::stream::iter(writes).buffered(8).try_collect().await?;
        let overrides = match &mut self.overrides_part {
            Some(payload) => Some(payload.store(store).await?),
            None => None,
        };
        let outline = self.outline.as_ref().map(Payload::digest).unwrap_or_default().to_owned();
        Ok(SnapshotSpec {
            parts,
            overrides,
            outline,
            kinds: self.kinds.iter().cloned().collect(),
            ..SnapshotSpec::default()
        })
    }
}

impl SourcePart {
    async fn store(&mut self, store: &PartStore) -> anyhow::Result<PartRef> {
        let envelope = self.envelope.as_ref().map(|version| version.name.clone());
        Ok(PartRef { envelope, ..self.payload.store(store).await? })
    }
}
