//! Runs one plugin script. Neither it nor anything that it starts outlives its time limit.

use std::{io, path::PathBuf, process::Stdio, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

/// As much as node-problem-detector reads.
const MAX_OUTPUT: u64 = 4096;

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Fine,
    Problem(String),
    Unknown(String),
}

pub(super) struct Script {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub limit: Duration,
    pub max_chars: usize,
}

impl Script {
    pub(super) async fn run(self) -> Outcome {
        let path = self.path.display();
        match timeout(self.limit, self.output()).await {
            Ok(Ok((Some(0), _))) => Outcome::Fine,
            Ok(Ok((Some(1), said))) => Outcome::Problem(said),
            Ok(Ok((Some(code), said))) => {
                Outcome::Unknown(format!("{path} exited with {code}: {said}"))
            }
            Ok(Ok((None, _))) => Outcome::Unknown(format!("{path} was killed by a signal")),
            Ok(Err(error)) => Outcome::Unknown(format!("cannot run {path}: {error}")),
            Err(_) => Outcome::Unknown(format!("{path} did not finish in {:?}", self.limit)),
        }
    }

    async fn output(&self) -> io::Result<(Option<i32>, String)> {
        let mut command = Command::new(&self.path);
        command.args(&self.args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.process_group(0).spawn()?;
        let _group =
            child.id().and_then(|id| i32::try_from(id).ok()).map(|id| Group(Pid::from_raw(id)));
        let mut stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut said = Vec::new();
        (&mut stdout).take(MAX_OUTPUT).read_to_end(&mut said).await?;
        // Closing the pipe instead would kill a talkative script, and lose its verdict.
        tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await?;
        let code = child.wait().await?.code();
        Ok((code, String::from_utf8_lossy(&said).trim().chars().take(self.max_chars).collect()))
    }
}

/// Kills the script's process group when dropped.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        killpg(self.0, Signal::SIGKILL).ok();
    }
}
