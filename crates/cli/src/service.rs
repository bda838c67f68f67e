//! Running the hub or the agent as a process.

use std::net::SocketAddr;

use fleetpost_runtime::process::{self, Probes};

/// Serves the probes beside `service`, until either fails or the process is told to stop.
pub fn run<F>(listen: SocketAddr, service: impl FnOnce(Probes) -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>>,
{
    process::init_logging();
    tokio::runtime::Runtime::new()?.block_on(async {
        let (termination, probes) = (process::termination()?, Probes::default());
        tokio::select! {
            () = termination => {
                tracing::info!("stopping");
                Ok(())
            }
            result = probes.clone().serve(listen) => result,
            result = service(probes) => result,
        }
    })
}
