//! What can be chosen about a sandbox before it starts.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether the coordinator starts with the sandbox.
    pub coordinator: bool,
    /// Flags for `drover-coordinator run`, besides those that tie it to the sandbox.
    pub coordinator_args: Vec<String>,
    /// Whether instances start the agent that their user data configures. Without agents, give the
    /// class `agent: {enabled: false}`, or its nodes wait for a hardware check.
    pub agents: bool,
    /// An agent to run in place of the one beside this executable, such as a release build.
    pub agent_binary: Option<PathBuf>,
    /// TOML that is merged over each agent's config.
    pub agent_config: String,
    pub agent_env: Vec<(String, String)>,
    /// Whether the coordinator and the agents are told of the queue.
    pub queue: bool,
    /// From an instance's `running` until its Node registers.
    pub boot_time: Duration,
    /// About how long each add-on takes, once its pod runs.
    pub add_on_time: Duration,
    /// The share of a type's nominal memory that its Node does not report. drover predicts 7.5%.
    pub memory_overhead: f64,
    /// Where the sandbox makes its folder.
    pub parent_folder: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            coordinator: true,
            coordinator_args: Vec::new(),
            agents: true,
            agent_binary: None,
            agent_config: String::new(),
            agent_env: Vec::new(),
            queue: true,
            boot_time: Duration::from_millis(500),
            add_on_time: Duration::from_secs(1),
            memory_overhead: 0.07,
            parent_folder: std::env::temp_dir(),
        }
    }
}
