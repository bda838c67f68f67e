//! Stopping, starting and looking at the hub and the agents.

use std::net::SocketAddr;
use std::process::ExitStatus;

use fleetpost_sandbox::http_get;

use crate::{block_on, must};

/// `fleetpost hub`, or one `fleetpost agent`.
pub struct Service<'a> {
    pub(crate) service: &'a fleetpost_sandbox::Service,
    pub(crate) shared: bool,
}

impl Service<'_> {
    /// Starts it and waits for `/readyz`.
    #[track_caller]
    pub fn start(&self) {
        must("start", block_on(self.service.start()));
    }

    /// Starts it and returns at once.
    #[track_caller]
    pub fn spawn(&self) {
        must("start", self.service.process.start());
    }

    /// Sends SIGTERM, and returns how it exited.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        must("stop", block_on(self.private().stop()))
    }

    #[track_caller]
    pub fn kill(&self) {
        self.private().kill();
    }

    #[track_caller]
    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Freezes it with SIGSTOP.
    #[track_caller]
    pub fn pause(&self) {
        self.private().pause();
    }

    pub fn resume(&self) {
        self.service.process.resume();
    }

    pub fn is_running(&self) -> bool {
        self.service.process.pid().is_some()
    }

    /// Its `--listen` address.
    pub fn address(&self) -> SocketAddr {
        self.service.address()
    }

    /// The status and body of `/metrics`, `/healthz` or `/readyz`. The status is 0 if nothing answers.
    pub fn http_get(&self, path: &str) -> (u16, String) {
        block_on(http_get(self.address(), path)).unwrap_or_else(|error| (0, format!("{error:#}")))
    }

    /// All that it has printed, over all its runs.
    pub fn log(&self) -> String {
        self.service.process.log()
    }

    #[track_caller]
    fn private(&self) -> &fleetpost_sandbox::Process {
        assert!(!self.shared, "other tests are using this process: take a private fleet");
        &self.service.process
    }
}
