//! The agent's life as a service: signals, reloading, and what it tells systemd.

use std::{
    os::unix::process::CommandExt,
    path::Path,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::Config;

/// systemd answers at once, or is in no state to.
const SYSTEMCTL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Stop,
    /// Start again with the new configuration. The journal carries the state across.
    Reload,
}

pub(crate) struct Signals<'a> {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
    load: &'a dyn Fn() -> Result<Config>,
}

impl<'a> Signals<'a> {
    pub(crate) fn new(load: &'a dyn Fn() -> Result<Config>) -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hang_up: signal(SignalKind::hangup())?,
            load,
        })
    }

    /// Waits for a reason to exit. A SIGHUP with a bad configuration is none.
    pub(crate) async fn exit(&mut self) -> Exit {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return Exit::Stop,
                _ = self.interrupt.recv() => return Exit::Stop,
                _ = self.hang_up.recv() => {}
            }
            match (self.load)() {
                Ok(_) => {
                    tracing::info!("reloaded the configuration, and starting afresh with it");
                    return Exit::Reload;
                }
                Err(error) => tracing::error!("keeping the old configuration: {error:#}"),
            }
        }
    }
}

pub(crate) async fn until_stopped() -> Result<()> {
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}

/// Replaces this process with a new run of the same command. Returns only if that fails.
pub(crate) fn start_afresh(program: &Path) -> Result<()> {
    // The new image would not know of the children that were just killed.
    let patience = Instant::now() + Duration::from_millis(200);
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG))
        && Instant::now() < patience
    {
        if status == WaitStatus::StillAlive {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    let error = std::process::Command::new(program).args(std::env::args_os().skip(1)).exec();
    Err(error).with_context(|| format!("cannot start {} again", program.display()))
}

/// Called where the agent makes real progress, so that a stuck agent is restarted.
pub(crate) fn feed_watchdog() {
    static WATCHED: LazyLock<bool> = LazyLock::new(|| sd_notify::watchdog_enabled().is_some());
    if *WATCHED {
        let _systemd_will_notice = sd_notify::notify(&[NotifyState::Watchdog]);
    }
}

/// Tells a shutdown of the machine from a stop of this one service.
pub(crate) async fn machine_is_stopping(systemctl: &Path) -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
        && ask(systemctl, "is-system-running").await.trim() == "stopping"
}

/// Tells a halt from a reboot. With no answer it may be a reboot.
pub(crate) async fn machine_powers_off(systemctl: &Path) -> bool {
    let jobs = ask(systemctl, "list-jobs").await;
    jobs.split_whitespace().any(|unit| matches!(unit, "poweroff.target" | "halt.target"))
}

async fn ask(systemctl: &Path, question: &str) -> String {
    let mut command = tokio::process::Command::new(systemctl);
    let output = command.arg(question).env_remove("NOTIFY_SOCKET").kill_on_drop(true).output();
    let output = tokio::time::timeout(SYSTEMCTL_TIMEOUT, output).await.ok().and_then(Result::ok);
    String::from_utf8_lossy(&output.map(|it| it.stdout).unwrap_or_default()).into_owned()
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A thread stuck on a hung disk must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
