//! The built packages and images, under real systemd and a real kubelet.
//!
//! These run only inside the namespaces that `isolate.sh` makes, where the sole network is loopback
//! and no process outlives the tests.

mod deb;
mod from_image;
mod kubelet;
mod rpm;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use drover_sandbox::{Process, cache_folder, isolated_command, wait_for};
use tempfile::TempDir;

use crate::output;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The one file that `make packages` made whose name starts and ends so.
fn package(start: &str, end: &str) -> Result<PathBuf> {
    ensure!(std::os::unix::process::parent_id() == 1, "run these tests with `make test-root`");
    let folder = std::env::var("DROVER_PACKAGES").context("DROVER_PACKAGES is not set")?;
    let mut files = fs::read_dir(&folder)?.flatten();
    let found = files.find(|file| {
        file.file_name().to_str().is_some_and(|name| name.starts_with(start) && name.ends_with(end))
    });
    Ok(found.with_context(|| format!("{folder} has no {start}*{end}"))?.path())
}

fn program(name: &str) -> Command {
    isolated_command(Path::new(name), Path::new("/"))
}

/// A throw-away Debian, booted with systemd. It shares the tests' loopback.
struct Machine {
    nspawn: Process,
    init: String,
    folder: TempDir,
}

impl Machine {
    async fn boot() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let root = folder.path().join("root");
        output(program("cp").arg("-a").arg(cache_folder()?.join("tools/debian/root")).arg(&root))?;
        let (nspawn, init) = Self::start(folder.path()).await?;
        Ok(Self { nspawn, init, folder })
    }

    async fn start(folder: &Path) -> Result<(Process, String)> {
        let mut command = program("unshare");
        command.args(["--mount", "systemd-nspawn", "--boot", "--register=no", "--keep-unit"]);
        command.args(["--resolv-conf=off", "--link-journal=no", "--console=pipe"]);
        let mut nspawn = Process::spawn(
            command.arg("--directory").arg(folder.join("root")),
            &folder.join("console.log"),
        )?;
        let children = format!("/proc/{0}/task/{0}/children", nspawn.id());
        let booted = async || {
            nspawn.ensure_running()?;
            let init = fs::read_to_string(&children)?.trim().to_owned();
            // Until then, entering it would enter this machine's own file system.
            ensure!(
                fs::read_to_string(format!("/proc/{init}/comm"))? == "systemd\n",
                "init has not started"
            );
            enter(&init, "systemctl is-system-running | grep -E 'running|degraded'")?;
            Ok(init)
        };
        let init = wait_for("systemd to boot", booted).await?;
        Ok((nspawn, init))
    }

    async fn power_cycle(&mut self) -> Result<()> {
        // The shutdown can end the command itself.
        let _ = self.run("systemctl poweroff");
        wait_for("the machine to stop", async || self.nspawn.exit_status().context("it runs"))
            .await?;
        (self.nspawn, self.init) = Self::start(self.folder.path()).await?;
        Ok(())
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join("root").join(path.trim_start_matches('/'))
    }

    fn write(&self, path: &str, text: &str) -> Result<()> {
        fs::create_dir_all(self.path(path).with_file_name(""))?;
        Ok(fs::write(self.path(path), text)?)
    }

    fn run(&self, script: &str) -> Result<String> {
        enter(&self.init, script)
    }

    /// Waits for a script to succeed. If it never does, the error holds the agent's journal.
    async fn until(&self, script: &str) -> Result<String> {
        let outcome = wait_for(script, async || self.run(script)).await;
        outcome.with_context(|| self.run("journalctl -u drover-agent -n 60").unwrap_or_default())
    }
}

fn enter(init: &str, script: &str) -> Result<String> {
    let mut command = program("/usr/bin/nsenter");
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("HOME", "/root");
    output(command.args(["--target", init, "--all", "/bin/bash", "-ec", script]))
}
