//! Outlasting a restore of the hub's storage.
//!
//! Each cache learns of it in its own time. Orders made from a mix of old and new would first ship what the backup
//! lacks and then drop it, and a member would take that for an order to delete.

use std::sync::Arc;

use fleetpost_runtime::process::Probes;
use tokio::sync::watch::Sender;

use crate::state::Hub;
use crate::watches::{self, Watches};

/// Numbers the stretches of time between restores. It is odd while the caches disagree on which one this is.
#[derive(Default)]
pub struct Era(Sender<u64>);

impl Era {
    /// Nothing while the caches are being read again.
    pub fn current(&self) -> Option<u64> {
        Some(*self.0.borrow()).filter(|era| era % 2 == 0)
    }

    pub fn end(&self) {
        self.0.send_modify(|era| *era |= 1);
    }
}

/// Keeps the watches running, and starts them all again when one finds that the hub has gone back in time.
pub async fn outlast(hub: &Arc<Hub>, mut watches: Watches) {
    while hub.era.0.subscribe().wait_for(|era| era % 2 == 1).await.is_ok() {
        tracing::warn!("the hub's storage has been restored from a backup; reading everything again");
        drop(watches);
        hub.memos.clear();
        watches = watches::start(hub, &Probes::default()).await;
        hub.era.0.send_modify(|era| *era += 1);
        hub.reselect_all();
    }
}
