//! Running the hub or the agent as a process.

use std::net::SocketAddr;

use fleetpost_runtime::leader::Candidate;
use fleetpost_runtime::process::{self, Probes};

/// Serves the probes beside `service`, until either fails or the process is told to stop.
pub fn run<F>(
    mut runtime: tokio::runtime::Builder,
    listen: SocketAddr,
    service: impl FnOnce(Probes, Candidate) -> F,
) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>>,
{
    process::init_logging();
    runtime.enable_all().build()?.block_on(async {
        let (termination, probes) = (process::termination()?, Probes::default());
        let candidate = Candidate::new(identity(listen)?);
        let result = tokio::select! {
            // A process that cannot listen must not take the Lease from the one that does.
            biased;
            () = termination => {
                tracing::info!("stopping");
                Ok(())
            }
            result = probes.clone().serve(listen) => result,
            result = service(probes, candidate.clone()) => result,
        };
        candidate.resign().await;
        result
    })
}

/// Only one process at a time can listen at an address, and in a pod the host name is the pod's.
fn identity(listen: SocketAddr) -> std::io::Result<String> {
    let host = hostname::get()?;
    let place = if listen.port() == 0 { std::process::id().to_string() } else { listen.to_string() };
    Ok(format!("{}_{place}", host.display()))
}
