//! The requests that Fleetpost made, from an API server's audit log.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// The user that the hub is, on the hub.
pub const HUB_USER: &str = "fleetpost-hub";
/// The user that an agent is, on its member.
pub const AGENT_USER: &str = "fleetpost-agent";

/// Records Fleetpost's users and all service accounts, and no bodies.
pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "users": [HUB_USER, AGENT_USER]},
            {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
        ],
    })
}

/// One request. What does not apply to it is empty.
#[derive(Clone, Debug)]
pub struct Request {
    pub user: String,
    pub user_agent: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch` (which includes apply), `delete` or `deletecollection`.
    pub verb: String,
    /// The plural, such as `configmaps`.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u64,
}

impl Request {
    /// Whether it could have changed something that is stored.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
            && !self.uri.contains("dryRun=")
            && !self.resource.ends_with("reviews")
    }

    pub fn is_lease(&self) -> bool {
        self.resource == "leases"
    }

    fn from_event(event: &Value) -> Option<Self> {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        // A watch is logged when it starts and again when it ends.
        let repeated = event["verb"] == "watch" && event["stage"] != "ResponseStarted";
        (!repeated).then(|| Self {
            user: text("/user/username"),
            user_agent: text("/userAgent"),
            verb: text("/verb"),
            resource: text("/objectRef/resource"),
            subresource: text("/objectRef/subresource"),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            uri: text("/requestURI"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        })
    }
}

/// A position in an audit log.
#[derive(Clone, Copy, Debug)]
pub struct Mark(u64);

impl Mark {
    pub const START: Self = Self(0);

    pub(crate) fn end_of(log: &Path) -> Self {
        Self(log.metadata().map_or(0, |metadata| metadata.len()))
    }
}

pub(crate) fn read(log: &Path, since: Mark) -> Result<Vec<Request>> {
    let mut file = File::open(log).with_context(|| format!("cannot read {}", log.display()))?;
    file.seek(SeekFrom::Start(since.0))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    // The last line may be only partly written.
    let events = bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    Ok(events.filter_map(|event| Request::from_event(&event)).collect())
}
