//! Runs a user's command, with no shell in between and a limit on its time.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

/// Kills the command's whole process group when dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _already_gone = killpg(leader, Signal::SIGKILL);
        }
    }
}

/// The command's output goes where the agent's does. Dropping the future kills it.
pub(crate) async fn run(
    command: &[String],
    variables: &[(&str, String)],
    limit: Duration,
) -> Result<()> {
    let (program, arguments) = command.split_first().context("it is empty")?;
    let mut child = tokio::process::Command::new(program)
        .args(arguments)
        .envs(variables.iter().cloned())
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()
        .context("it cannot be started")?;
    let mut group = Group(child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw));
    let finished = tokio::time::timeout(limit, child.wait()).await;
    let status = finished.ok().with_context(|| format!("it was stopped after {limit:?}"))??;
    // What it left running on purpose may go on.
    group.0 = None;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str, limit: Duration) -> Result<(), String> {
        let command = ["/bin/sh", "-c", script].map(String::from);
        run(&command, &[("TEXT", "$(exit 9); a".into())], limit)
            .await
            .map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_command_gets_its_variables_as_text_and_its_failure_is_told() {
        let patient = Duration::from_secs(60);
        assert_eq!(shell(r#"[ "$TEXT" = '$(exit 9); a' ]"#, patient).await, Ok(()));
        assert_eq!(shell("exit 3", patient).await.unwrap_err(), "it ended with exit status: 3");
    }

    #[tokio::test]
    async fn a_command_that_overruns_is_stopped() {
        assert_eq!(
            shell("sleep 600", Duration::from_millis(50)).await.unwrap_err(),
            "it was stopped after 50ms"
        );
    }
}
