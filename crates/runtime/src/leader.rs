//! Leader election on a Lease.
//!
//! No host's clock is compared with another's: a standby counts from when it last saw the Lease change, and the
//! leader from before it sent its last renewal.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use fleetpost_api::names::SYSTEM_NAMESPACE;
use fleetpost_api::{MicroTime, ObjectMeta};
use futures::StreamExt;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tower::BoxError;

use crate::client::{describe, status_code};
use crate::process::Probes;
use crate::watch::{Config, Event};

/// How long a standby waits for a Lease that has stopped changing.
const DURATION: Duration = Duration::from_secs(15);
/// How long after a renewal the leader may write. The rest of `DURATION` is for writes in flight.
const DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const REQUEST_TIME: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

/// One process's part in an election. Clones share it.
#[derive(Clone)]
pub struct Candidate {
    identity: String,
    /// Until when this process may write.
    deadline: watch::Sender<Instant>,
    /// The Lease as this process last wrote it.
    held: Arc<Mutex<Option<(Leases, Lease)>>>,
}

#[derive(Clone)]
struct Leases {
    api: Api<Lease>,
    name: String,
}

impl Candidate {
    /// No two live processes may share `identity`. A successor with the same one takes over at once.
    pub fn new(identity: String) -> Self {
        Self { identity, deadline: watch::Sender::new(Instant::now()), held: Arc::default() }
    }

    /// A client whose writes go out only while this process is sure to lead. `exempt` picks writes, by path, that
    /// need no such care.
    pub fn fence(&self, client: Client, exempt: fn(&str) -> bool) -> Client {
        let (deadline, namespace) = (self.deadline.clone(), client.default_namespace().to_owned());
        let send = move |request: http::Request<kube::client::Body>| {
            let (client, mut deadline) = (client.clone(), deadline.subscribe());
            async move {
                if !request.method().is_safe() && !exempt(request.uri().path()) {
                    // A late renewal delays a write rather than failing it.
                    let renewed = timeout(REQUEST_TIME, deadline.wait_for(|deadline| Instant::now() < *deadline));
                    if !matches!(renewed.await, Ok(Ok(_))) {
                        return Err("not written, because this process cannot renew its leader Lease".into());
                    }
                }
                client.send(request).await.map_err(BoxError::from)
            }
        };
        Client::new(tower::service_fn(send), namespace)
    }

    /// Waits for the Lease `name` in fleet-system, then runs `work`. It fails if another process takes the Lease, but
    /// outlasts an outage of the API server. A standby is ready, and stays so when it takes over.
    pub async fn lead<F>(
        &self,
        client: &Client,
        name: &str,
        probes: &Probes,
        work: impl FnOnce(Probes) -> F,
    ) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let leading = IntGauge::new("fleetpost_leader", "1 on the replica that acts, and 0 on a standby.")?;
        probes.registry.register(Box::new(leading.clone()))?;
        let leases = Leases { api: Api::namespaced(client.clone(), SYSTEM_NAMESPACE), name: name.to_owned() };
        let (lease, stood_by) = self.acquire(client, &leases, probes).await;
        tracing::info!(identity = self.identity, lease = name, "leading");
        leading.set(1);

        // In a task of its own, so that busy work cannot delay a renewal.
        let mut renewal = tokio::task::JoinSet::new();
        renewal.spawn(self.clone().keep(leases, lease));
        tokio::select! {
            Some(lost) = renewal.join_next() => lost?.map(|never| match never {}),
            result = work(if stood_by { probes.metrics_only() } else { probes.clone() }) => result,
        }
    }

    /// Hands the Lease on, once the work has been dropped. If that fails, it expires instead.
    pub async fn resign(&self) {
        self.deadline.send_replace(Instant::now());
        let Some((leases, ours)) = self.held.lock().take() else { return };
        let release = async {
            while let Some(mut lease) = leases.get().await?.filter(|lease| !supersedes(lease, &ours)) {
                lease.spec.get_or_insert_default().holder_identity = None;
                match leases.save(&lease).await {
                    // The last renewal was still in flight.
                    Err(error) if is_conflict(&error) => {}
                    saved => return saved.map(drop),
                }
            }
            Ok(())
        };
        if !matches!(timeout(RENEW_EVERY, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the leader Lease");
        }
    }

    /// Also returns whether another process led first.
    async fn acquire(&self, client: &Client, leases: &Leases, probes: &Probes) -> (Lease, bool) {
        let only_ours = Config::default().fields(&crate::watch::named(&leases.name));
        let mut changes = crate::watch::watch::<Lease>(Api::namespaced(client.clone(), SYSTEM_NAMESPACE), only_ours);
        let (mut rival, mut failures) = (None, 0);
        loop {
            let wake_at = match self.try_acquire(leases, &mut rival).await {
                Ok(Ok(lease)) => return (lease, rival.is_some()),
                Ok(Err(expiry)) => {
                    probes.set_ready();
                    expiry.min(Instant::now() + RENEW_EVERY)
                }
                Err(error) if is_conflict(&error) => Instant::now(),
                Err(error) => {
                    let cause = format!("the Lease {SYSTEM_NAMESPACE}/{}: {}", leases.name, describe(error.as_ref()));
                    tracing::warn!(cause, "cannot stand for election");
                    if rival.is_none() {
                        probes.set_not_ready(cause);
                    }
                    failures += 1;
                    Instant::now() + crate::backoff::delay(failures, RETRY, RENEW_EVERY)
                }
            };
            while let Ok(Some(Event::Listing | Event::Listed | Event::Failed { .. })) =
                timeout_at(wake_at, changes.next()).await
            {}
        }
    }

    /// The Lease, or else when the hold of its `rival` ends.
    async fn try_acquire(
        &self,
        leases: &Leases,
        rival: &mut Option<(LeaseSpec, Instant)>,
    ) -> anyhow::Result<Result<Lease, Instant>> {
        let found = leases.get().await?;
        let spec = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let holder = spec.holder_identity.as_ref().filter(|holder| !holder.is_empty() && **holder != self.identity);
        if holder.is_some() && rival.as_ref().is_none_or(|(seen, _)| *seen != spec) {
            if rival.is_none() {
                tracing::info!(leader = holder, "standing by");
            }
            *rival = Some((spec.clone(), Instant::now() + DURATION));
        }
        // Deleting the Lease does not stop the process that held it.
        if let Some((_, expiry)) = rival.as_ref().filter(|_| holder.is_some() || found.is_none())
            && Instant::now() < *expiry
        {
            return Ok(Err(*expiry));
        }
        let claim = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            acquire_time: Some(MicroTime(Timestamp::now())),
            lease_transitions: Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1))),
            ..LeaseSpec::default()
        };
        Ok(Ok(self.renew(leases, leases.with_spec(found, Some(claim))).await?))
    }

    async fn renew(&self, leases: &Leases, mut lease: Lease) -> anyhow::Result<Lease> {
        let sent = Instant::now();
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        let lease = leases.save(&lease).await?;
        self.deadline.send_replace(sent + DEADLINE);
        *self.held.lock() = Some((leases.clone(), lease.clone()));
        Ok(lease)
    }

    async fn keep(self, leases: Leases, mut lease: Lease) -> anyhow::Result<Infallible> {
        let mut failures = 0_u32;
        loop {
            sleep(if failures == 0 { RENEW_EVERY } else { RETRY }).await;
            let mut renewed = self.renew(&leases, lease.clone()).await;
            // An answer was lost, the Lease was deleted or restored, or another process has it.
            if renewed.as_ref().is_err_and(is_conflict)
                && let Ok(found) = leases.get().await
            {
                if let Some(found) = found.as_ref().filter(|found| supersedes(found, &lease)) {
                    self.deadline.send_replace(Instant::now());
                    let holder = found.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
                    bail!(
                        "lost the Lease {SYSTEM_NAMESPACE}/{} to {}",
                        leases.name,
                        holder.unwrap_or("another process")
                    );
                }
                renewed = self.renew(&leases, leases.with_spec(found, lease.spec.clone())).await;
            }
            match renewed {
                Ok(renewed) => (lease, failures) = (renewed, 0),
                Err(error) => {
                    failures += 1;
                    if failures.is_power_of_two() {
                        tracing::warn!(cause = describe(error.as_ref()), "cannot renew the leader Lease");
                    }
                }
            }
        }
    }
}

impl Leases {
    async fn get(&self) -> anyhow::Result<Option<Lease>> {
        Ok(timeout(REQUEST_TIME, self.api.get_opt(&self.name)).await??)
    }

    async fn save(&self, lease: &Lease) -> anyhow::Result<Lease> {
        let params = PostParams::default();
        Ok(match lease.metadata.resource_version {
            Some(_) => timeout(REQUEST_TIME, self.api.replace(&self.name, &params, lease)).await??,
            None => timeout(REQUEST_TIME, self.api.create(&params, lease)).await??,
        })
    }

    fn with_spec(&self, found: Option<Lease>, spec: Option<LeaseSpec>) -> Lease {
        let fresh = || ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        Lease { metadata: found.map_or_else(fresh, |lease| lease.metadata), spec }
    }
}

fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(status_code) == Some(409)
}

/// Whether another process may have led since `ours` was written. An earlier term of our own is a restored backup.
fn supersedes(found: &Lease, ours: &Lease) -> bool {
    let term = |lease: &Lease| {
        let spec = lease.spec.clone().unwrap_or_default();
        (spec.holder_identity, spec.lease_transitions)
    };
    let ((holder, number), (us, our_number)) = (term(found), term(ours));
    number > our_number || holder.is_some() && holder != us
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_holder_or_a_later_term_ends_leadership() {
        let lease = |holder: Option<&str>, term| Lease {
            spec: Some(LeaseSpec {
                holder_identity: holder.map(str::to_owned),
                lease_transitions: Some(term),
                ..LeaseSpec::default()
            }),
            ..Lease::default()
        };
        let cases =
            [(Some("us"), 3, false), (Some("us"), 1, false), (None, 2, false), (Some("us"), 4, true), (None, 4, true)];
        for (holder, term, expected) in cases.into_iter().chain([(Some("them"), 0, true)]) {
            assert_eq!(supersedes(&lease(holder, term), &lease(Some("us"), 3)), expected, "{holder:?} in term {term}");
        }
    }
}
