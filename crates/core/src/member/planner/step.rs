//! What the planner is told, and what it asks for.

use std::sync::Arc;

use fleetpost_api::apply::FieldDifference;
use fleetpost_api::delivery::{DeliverySpec, DeliveryStatus, UnreadPart};
use fleetpost_api::reference::{Name, ResourceId};
use serde_json::Value;

use crate::member::compare::Disclosure;
use crate::member::desired::Desired;
use crate::member::inventory::{Id, Page};
use crate::member::live::{Live, Served};

/// A Delivery with its parts fetched.
#[derive(Clone, Debug, Default)]
pub struct Order {
    pub name: Arc<str>,
    pub uid: String,
    pub spec: DeliverySpec,
    /// As the hub has it.
    pub status: Option<DeliveryStatus>,
    pub items: Vec<Arc<Desired>>,
    pub upcoming: Vec<Arc<Desired>>,
    /// Why some of it could not be read.
    pub error: Option<String>,
    pub unread_parts: Vec<UnreadPart>,
    /// Whether it only stands for a Delivery that cannot be decoded. It then has no UID and no items.
    pub is_undecodable: bool,
    /// Whether `upcoming` names all that it may want, in spite of the error.
    pub names_everything: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Resolution {
    Served(Arc<Served>),
    /// Served, but not in the version that was asked for.
    Elsewhere(Arc<Served>),
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Watch {
    /// Whole objects that carry our label, in every namespace.
    Placed(Arc<Served>),
    /// The metadata of all objects in one namespace, for those that we may not label.
    Unlabelled(Arc<Served>, Option<String>),
}

pub enum Observation {
    Listing,
    Listed,
    Present(Sighting),
    Deleted(Sighting),
    Failed { code: Option<u16>, cause: String },
}

pub struct Sighting {
    pub namespace: Option<String>,
    pub name: String,
    pub resource_version: String,
    pub json: Box<str>,
}

#[derive(Debug)]
pub enum Step {
    /// Ends in `finish_resolve`.
    Resolve(Kind),
    /// Feeds `observe` until it is stopped.
    Watch(Watch),
    Unwatch(Watch),
    /// Ends in `finish_save`.
    Save {
        number: u32,
        page: Page,
    },
    /// Asks the hub whether the orders that we have are still its newest. Ends in `finish_confirm`.
    Confirm,
    /// Ends in `finish_answer`.
    Answer {
        delivery: Arc<str>,
        status: DeliveryStatus,
    },
    /// Ends in `finish_action`.
    Act(Target, Action),
}

#[derive(Clone, Debug)]
pub struct Target {
    pub id: Id,
    pub served: Arc<Served>,
    /// The ServiceAccount to act as.
    pub account: Option<Name>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Read,
    Write(Write),
    Compare {
        desired: Arc<Desired>,
        full: bool,
        disclosure: Disclosure,
    },
    /// With a replacement, only if the member would accept that.
    Delete {
        live: Arc<Live>,
        replacement: Option<Arc<Desired>>,
    },
    /// Looks for anyone else's objects in a Namespace or of a CRD. `deleted` holds the UIDs that we deleted last.
    Survey {
        live: Arc<Live>,
        deleted: Vec<String>,
    },
    Diagnose(Arc<Live>),
}

/// A server-side apply that either only creates, or only updates the object that we saw.
#[derive(Clone, Debug)]
pub struct Write {
    pub desired: Arc<Desired>,
    /// The object to update.
    pub live: Option<Arc<Live>>,
    pub mark: String,
    pub force: bool,
    /// Whether the write was decided on the object's content, so that it must fail if that has changed.
    pub is_pinned: bool,
    /// Whether it restores what someone changed on the member.
    pub is_mend: bool,
}

#[derive(Debug)]
pub enum Outcome {
    Read(Option<Live>),
    Written {
        live: Live,
        created: bool,
    },
    Compared(Vec<FieldDifference>),
    Deleted {
        gone: bool,
    },
    /// What was found, if anything.
    Surveyed(Option<String>),
    Diagnosed(Option<String>),
}

impl Kind {
    pub fn of(resource: &ResourceId) -> Self {
        Self { group: resource.group.clone(), version: resource.version.clone(), kind: resource.kind.clone() }
    }
}

impl Watch {
    pub fn served(&self) -> &Arc<Served> {
        let (Self::Placed(served) | Self::Unlabelled(served, _)) = self;
        served
    }
}

impl Write {
    pub fn body(&self) -> Value {
        let follows_live = !self.desired.directives.ignored_fields.is_empty();
        let current = self.live.as_ref().filter(|_| follows_live).map(|live| live.object());
        let mut body = self.desired.labelled(current.as_ref(), &self.mark);
        let metadata = &mut body["metadata"];
        match &self.live {
            // The API server ignores this version on creation, and no existing object has it: so we never overwrite
            // what we have not seen, and need no read to know that.
            None => metadata["resourceVersion"] = "1".into(),
            Some(live) => {
                metadata["uid"] = live.uid.clone().into();
                if self.is_pinned || follows_live {
                    metadata["resourceVersion"] = live.resource_version.clone().into();
                }
            }
        }
        body
    }
}
