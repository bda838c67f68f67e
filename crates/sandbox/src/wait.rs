//! Polling for a condition.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// Long enough for a machine that is also compiling.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Polls until `check` says yes. An error from `check` ends the wait.
pub async fn until<F: Future<Output = Result<bool>>>(what: &str, mut check: impl FnMut() -> F) -> Result<()> {
    let start = Instant::now();
    while !check().await? {
        if start.elapsed() > TIMEOUT {
            bail!("gave up after {} s of waiting for {what}", TIMEOUT.as_secs());
        }
        let pause = (start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250));
        tokio::time::sleep(pause).await;
    }
    Ok(())
}
