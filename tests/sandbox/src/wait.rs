//! Waiting on conditions. A check fails with what it saw, which becomes the time-out's message.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// Several times what any step takes on two busy cores. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(150);
/// Checks start often and slow to this, so that a long wait does not starve what it waits for.
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// Repeats `check` until it succeeds, for at most [`PATIENCE`].
pub async fn wait_for<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    wait_within(PATIENCE, what, check).await
}

/// Repeats `check` until it succeeds, for at most `limit`.
pub async fn wait_within<T>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(20);
    let mut last_seen = anyhow!("the check itself never finished");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(seen)) => last_seen = seen,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
    Err(last_seen.context(format!("gave up waiting for {what} after {limit:?}")))
}

/// Repeats `check` for `period`, and fails as soon as it does.
pub async fn holds_for(
    period: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let end = Instant::now() + period;
    loop {
        check().await.with_context(|| format!("it stopped being true that {what}"))?;
        if Instant::now() >= end {
            return Ok(());
        }
        sleep(LONGEST_PAUSE).await;
    }
}
