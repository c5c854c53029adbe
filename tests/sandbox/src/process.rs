//! Child processes that cannot outlive their owner or reach past loopback.
//!
//! Each child shares a process group with a guard: a shell that reads a pipe from the owner and
//! kills the group when the pipe closes. The kernel closes it however the owner ends, `kill -9`
//! included. Unlike a parent-death signal, this is not tied to the spawning thread and it reaches
//! grandchildren.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// Port 0 cannot be listened on, so a process that is given no endpoint reaches nothing.
const NOWHERE: &str = "http://127.0.0.1:0";

/// A command with nothing of the caller's environment but `PATH`, and every AWS endpoint closed.
pub fn isolated_command(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .current_dir(home)
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("HOME", home)
        .env("NO_COLOR", "1")
        .env("RUST_BACKTRACE", "1")
        .env("AWS_ENDPOINT_URL", NOWHERE)
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", NOWHERE)
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_ACCESS_KEY_ID", "dummy")
        .env("AWS_SECRET_ACCESS_KEY", "dummy");
    command
}

/// A running program. Dropping it kills the program and all that it started.
pub struct Process {
    child: Child,
    guard: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, appending its output to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let output = File::options().create(true).append(true).open(log);
        let output = output.with_context(|| format!("cannot write {}", log.display()))?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let mut guard = Command::new("/bin/sh")
            .args(["-c", "read -r _; kill -s KILL 0"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh")?;
        match command.process_group(guard.id().cast_signed()).spawn() {
            Ok(child) => Ok(Self { child, guard, log: log.to_owned() }),
            Err(error) => {
                guard.wait()?;
                bail!("cannot start {}: {error}", command.get_program().display())
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once reaped, the id may belong to another process.
        self.ensure_running()?;
        Ok(kill(Pid::from_raw(self.id().cast_signed()), signal)?)
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Fails, quoting the end of the log, if the program has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.exit_status() {
            None => Ok(()),
            Some(status) => bail!(
                "the process that writes {} ended with {status}:\n{}",
                self.log.display(),
                last_lines(&self.log, 15)
            ),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.guard.id().cast_signed()), Signal::SIGKILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = self.guard.wait();
    }
}

pub(crate) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

pub(crate) fn last_lines(log: &Path, count: usize) -> String {
    let text = read_log(log);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// A loopback port that is free for TCP and UDP.
///
/// It lies below the kernel's ephemeral range, so no outgoing connection takes it before the child
/// binds it, or while the child is down for a restart.
pub fn free_port() -> Result<u16> {
    const FIRST: u16 = 11_000;
    const COUNT: u16 = 1 << 14;
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(..)));
    (0..COUNT)
        .map(|_| FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT)
        .find(|&port| {
            let address = (Ipv4Addr::LOCALHOST, port);
            TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok()
        })
        .context("no loopback port is free")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wait_for;

    fn shell(script: &str, folder: &Path) -> Process {
        let mut command = isolated_command(Path::new("/bin/sh"), folder);
        Process::spawn(command.args(["-c", script]), &folder.join("log")).unwrap()
    }

    async fn first_line(folder: &Path) -> String {
        let line = async || {
            Ok(read_log(&folder.join("log")).split_once('\n').context("no line")?.0.to_owned())
        };
        wait_for("the child to print", line).await.unwrap()
    }

    async fn wait_until_dead(pid: &str) {
        wait_for("the grandchild to die", async || {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            anyhow::ensure!(stat.is_empty() || stat.contains(") Z "), "{stat}");
            Ok(())
        })
        .await
        .unwrap();
    }

    #[tokio::test]
    async fn dropping_a_process_kills_its_children_too() {
        let folder = tempfile::tempdir().unwrap();
        let process = shell("sleep 600 & echo $!; wait", folder.path());
        let grandchild = first_line(folder.path()).await;
        drop(process);
        wait_until_dead(&grandchild).await;
    }

    #[tokio::test]
    async fn closing_the_owners_pipe_kills_the_whole_group() {
        let folder = tempfile::tempdir().unwrap();
        let mut process = shell("sleep 600 & echo $!; wait", folder.path());
        let grandchild = first_line(folder.path()).await;
        drop(process.guard.stdin.take());
        wait_until_dead(&grandchild).await;
    }

    #[tokio::test]
    async fn a_child_inherits_no_variable_but_path() {
        let folder = tempfile::tempdir().unwrap();
        let _process = shell("echo ${CARGO_MANIFEST_DIR:-unset} $AWS_ENDPOINT_URL", folder.path());
        assert_eq!(first_line(folder.path()).await, format!("unset {NOWHERE}"));
    }
}
