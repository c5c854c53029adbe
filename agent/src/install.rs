//! Installs the running program as the host's systemd service, from a pod.
//!
//! It runs whenever that pod starts: on a new node, after a reboot, and for an upgrade. The service
//! outlives the pod, and needs neither the kubelet nor containerd from then on.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chroot};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::clients::command;
use crate::clients::service::block_on;

const PROGRAM: &str = "/usr/local/bin/drover-agent";
/// Where the new program is tried before it takes the old one's place.
const CANDIDATE: &str = "/usr/local/bin/drover-agent.new";
const UNIT: &str = "/etc/systemd/system/drover-agent.service";
const UNITS_OF_PACKAGES: [&str; 2] =
    ["/usr/lib/systemd/system/drover-agent.service", "/lib/systemd/system/drover-agent.service"];
const PACKAGED_UNIT: &str = include_str!("../../systemd/drover-agent.service");
const MARK: &str = "# Installed from drover's image, and replaced when drover is upgraded.\n";
/// Longer than systemd gives the unit to stop and to start.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(150);
/// How long a new version must run before the old one is given up.
const TRIAL: Duration = Duration::from_secs(10);

/// What makes up one version on the host.
#[derive(PartialEq)]
struct Files {
    program: Vec<u8>,
    unit: String,
}

pub(crate) fn install(host_root: &Path) -> Result<()> {
    let new = Files {
        program: fs::read(std::env::current_exe()?).context("cannot read this program")?,
        unit: format!("{MARK}{}", PACKAGED_UNIT.replace("/usr/bin/drover-agent", PROGRAM)),
    };
    chroot(host_root)
        .with_context(|| format!("cannot enter {}; run this as root", host_root.display()))?;
    std::env::set_current_dir("/")?;

    let unit = fs::read_to_string(UNIT).ok();
    let is_packaged = UNITS_OF_PACKAGES.iter().any(|it| Path::new(it).exists());
    if is_packaged || unit.as_ref().is_some_and(|it| !it.starts_with(MARK)) {
        return say("the host has a drover-agent.service of its own, which is left as it is");
    }
    let old = fs::read(PROGRAM).ok().zip(unit).map(|(program, unit)| Files { program, unit });
    if old.as_ref() == Some(&new) {
        systemctl("enable")?;
        systemctl("start")?;
        return say("this version is already installed");
    }
    // The agent tells systemd that it is ready before it has started anything.
    match (new.activate().and_then(|()| block_on(stays_up())), old) {
        (Ok(()), _) => say("installed and started drover-agent.service"),
        (Err(error), None) => Err(error),
        (Err(error), Some(old)) => Err(match old.activate() {
            Ok(()) => error.context("the earlier version is back, as this one failed"),
            Err(also) => error.context(format!("the earlier version failed too ({also:#})")),
        }),
    }
}

impl Files {
    fn activate(&self) -> Result<()> {
        write(CANDIDATE, &self.program, 0o755)?;
        run(&[CANDIDATE, "check-config"])?;
        write(UNIT, self.unit.as_bytes(), 0o644)?;
        run(&["/bin/systemctl", "daemon-reload"])?;
        fs::rename(CANDIDATE, PROGRAM).with_context(|| format!("cannot replace {PROGRAM}"))?;
        systemctl("enable")?;
        systemctl("restart")
    }
}

async fn stays_up() -> Result<()> {
    let process = async || {
        let mut show = Command::new("/bin/systemctl");
        show.args(["show", "--property=MainPID", "drover-agent.service"]).kill_on_drop(true);
        anyhow::Ok(
            timeout(COMMAND_TIMEOUT, show.output())
                .await
                .context("systemctl does not answer")??
                .stdout,
        )
    };
    let first = process().await?;
    sleep(TRIAL).await;
    ensure!(
        first != b"MainPID=0\n" && process().await? == first,
        "the agent did not keep running; see `journalctl -u drover-agent` on the node"
    );
    Ok(())
}

/// Whole or not at all, also if the machine loses power.
fn write(path: &str, bytes: &[u8], mode: u32) -> Result<()> {
    let attempt = || {
        let partial = format!("{path}.partial");
        let mut file = File::create(&partial)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::rename(partial, path)
    };
    attempt().with_context(|| {
        format!("cannot write {path} on the host; free its disk, or set agent.packages")
    })
}

fn systemctl(verb: &str) -> Result<()> {
    run(&["/bin/systemctl", verb, "drover-agent.service"])
}

fn run(words: &[&str]) -> Result<()> {
    let command: Vec<_> = words.iter().map(ToString::to_string).collect();
    block_on(command::run(&command, &[], COMMAND_TIMEOUT))
        .with_context(|| format!("`{}` failed", words.join(" ")))
}

fn say(news: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{news}")?)
}
