//! The harness of the end-to-end tests: the real `fleetpost` binary on real control planes.
//!
//! ```text
//! let fleet = Fleet::shared();
//! let ns = fleet.hub.namespace("web");
//! fleet.hub.apply_in(&ns, ENVELOPE);
//! fleet.hub.apply(&placement_of(&ns));
//! fleet.hub.wait_ready("crp", &ns);
//! assert_eq!(fleet.member(1).get("configmap", &format!("{ns}/settings"))["data"]["color"], "blue");
//! ```
//!
//! Helpers are synchronous, and panic when they fail unless their name starts with `try_`.

#![allow(clippy::panic, reason = "a panic is how a test fails")]

mod cluster;
mod command;
mod fleet;
mod object;
mod process;
mod proxy;
mod wait;

use std::sync::LazyLock;

pub use cluster::{Applied, Cluster};
pub use command::{Output, fleetpost, fleetpost_binary, repository, run};
pub use fleet::Fleet;
pub use fleetpost_sandbox::audit::{AGENT_USER, HUB_USER, Mark, Request};
pub use fleetpost_sandbox::conditions::{condition, is_current, is_true};
pub use fleetpost_sandbox::{Port, Refusal};
pub use object::{documents, items, text, uid, unique, yaml};
pub use process::Service;
pub use proxy::{Proxy, Weather};
pub use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
pub use wait::{eventually, stays};

/// Runs asynchronous code, such as that of [`Fleet::sandbox`], from a test.
pub fn block_on<F: Future>(future: F) -> F::Output {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| must("start a runtime", Builder::new_multi_thread().worker_threads(2).enable_all().build()));
    RUNTIME.block_on(future)
}

#[track_caller]
fn must<T>(action: &str, result: Result<T, impl Into<anyhow::Error>>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("cannot {action}: {:#}", error.into()),
    }
}
