//! Fetching and verifying parts.

use std::collections::HashMap;
use std::sync::Arc;

use fleetpost_api::delivery::UnreadPart;
use fleetpost_api::part::{MAX_BYTES, PartRef};
use fleetpost_core::member::desired::{self, Desired};
use fleetpost_core::part::PartError;
use fleetpost_runtime::client::{describe, status_code};
use fleetpost_runtime::parts::download;
use futures::StreamExt;
use kube::Client;
use tokio::sync::Semaphore;

use crate::Retries;

/// How many fetches and answers an agent sends to the hub at once. Each needs a connection.
pub const WIDTH: usize = 4;
/// Tries before a part that the hub refuses or lacks is reported.
const TRIES: u32 = 5;

/// Items by the digest of their part.
pub type Parts = HashMap<String, Arc<[Arc<Desired>]>>;

/// The parts that could be read, and those that could not. An unreachable hub is waited for.
pub async fn fetch_all(hub: &Client, turns: &Semaphore, wanted: Vec<PartRef>) -> (Parts, Vec<UnreadPart>) {
    let fetches = wanted.into_iter().map(|part| async move { (fetch_patiently(hub, turns, &part).await, part) });
    let (mut parts, mut unread) = (Parts::new(), Vec::new());
    for (result, part) in futures::stream::iter(fetches).buffered(WIDTH).collect::<Vec<_>>().await {
        match result {
            Ok(items) => drop(parts.insert(part.digest, items.into_iter().map(Arc::new).collect())),
            Err(cause) => {
                let owner = part.envelope.map_or("plain objects".into(), |name| format!("the envelope {name}"));
                let message = format!("the part that holds {owner} cannot be read: {cause}");
                unread.push(UnreadPart { digest: part.digest, message });
            }
        }
    }
    (parts, unread)
}

async fn fetch_patiently(hub: &Client, turns: &Semaphore, part: &PartRef) -> Result<Vec<Desired>, String> {
    let mut retries = Retries::default();
    loop {
        let turn = turns.acquire().await;
        let error = match download(hub, part).await {
            Ok(gzip) if gzip.len() > MAX_BYTES => return Err(PartError::TooLarge.to_string()),
            Ok(gzip) => return desired::decode_part(&gzip, &part.digest).map_err(|error| error.to_string()),
            Err(error) => error,
        };
        drop(turn);
        // The server's message has the Secret's name, which is all that it takes to read it.
        let cause = match status_code(&error) {
            Some(404) => "the hub does not have it".to_owned(),
            Some(code) => format!("the hub answered {code}"),
            None => describe(&error),
        };
        if matches!(status_code(&error), Some(403 | 404)) && retries.failures >= TRIES {
            return Err(cause);
        }
        retries.pause("cannot fetch a part", cause).await;
    }
}
