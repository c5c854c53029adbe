//! The real `drover-agent` of each instance.
//!
//! It gets no keys and no region: as on EC2, both come from its instance's metadata service. It is
//! not restarted when it ends, so that a crash fails the test.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::Nodes;
use crate::aws::Imds;
use crate::process::{Process, isolated_command};
use crate::tools::pin_binary;

pub(super) struct Agent {
    imds: Imds,
    process: Option<Process>,
}

impl Agent {
    /// Kills the process, and says so if it had already crashed.
    fn stop(&mut self) -> Option<String> {
        crash(&mut self.process.take()?)
    }
}

/// An agent exits with success only when a test has sent it SIGTERM.
fn crash(process: &mut Process) -> Option<String> {
    process.exit_status().filter(|status| !status.success())?;
    Some(process.ensure_running().err()?.to_string())
}

impl Nodes {
    /// Returns the URL of the instance's metadata service.
    pub(crate) async fn install_agent(&self, id: &str) -> Result<String> {
        let imds = self.aws.serve_imds(id).await?;
        let url = imds.url().to_owned();
        self.lock().agents.insert(id.to_owned(), Agent { imds, process: None });
        Ok(url)
    }

    pub(crate) fn start_agent(&self, id: &str) -> Result<()> {
        let state = &mut *self.lock();
        ensure!(!state.closed, "the sandbox is stopping");
        let agent =
            state.agents.get_mut(id).with_context(|| format!("{id} is down, or has no agent"))?;
        state.crashes.extend(agent.stop());
        let root = self.host_root(id);
        let binary = match &self.settings.agent_binary {
            Some(binary) => std::path::absolute(binary)?,
            None => pin_binary("drover-agent", &self.folder.binaries())?,
        };
        let mut command = isolated_command(&binary, &root);
        command
            .args(["run", "--host-root"])
            .arg(&root)
            .envs(self.settings.agent_env.iter().cloned())
            .env("SSL_CERT_FILE", self.folder.ca_file())
            .env("AWS_ENDPOINT_URL", self.aws.url())
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", agent.imds.url())
            .env_remove("AWS_EC2_METADATA_DISABLED")
            .env_remove("AWS_ACCESS_KEY_ID")
            .env_remove("AWS_SECRET_ACCESS_KEY");
        agent.process = Some(Process::spawn(&mut command, &self.agent_log(id))?);
        Ok(())
    }

    pub(crate) fn kill_agent(&self, id: &str) -> Result<()> {
        let state = &mut *self.lock();
        let agent =
            state.agents.get_mut(id).with_context(|| format!("{id} is down, or has no agent"))?;
        state.crashes.extend(agent.stop());
        Ok(())
    }

    pub(crate) fn agent_pid(&self, id: &str) -> Option<u32> {
        Some(self.lock().agents.get(id)?.process.as_ref()?.id())
    }

    pub(crate) fn agent_log(&self, id: &str) -> PathBuf {
        self.folder.log(&format!("agent-{id}"))
    }

    pub(super) fn remove_agent(&self, id: &str) {
        let state = &mut *self.lock();
        state.crashes.extend(state.agents.remove(id).and_then(|mut agent| agent.stop()));
    }

    /// How each agent that was not told to has ended.
    pub(crate) fn crashes(&self) -> Vec<String> {
        let state = &mut *self.lock();
        let processes = state.agents.values_mut().filter_map(|agent| agent.process.as_mut());
        let ended = processes.filter_map(crash);
        state.crashes.iter().cloned().chain(ended).collect()
    }

    /// Kills every agent, and lets no other start.
    pub(crate) fn close(&self) {
        let state = &mut *self.lock();
        state.closed = true;
        state.agents.clear();
    }
}
