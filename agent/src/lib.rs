//! drover's node agent. It hears that its instance is about to go and drains its own node, checks
//! the hardware, and reports to the coordinator if there is one.
//!
//! `state` decides, with no I/O. The `tasks` feed it and carry out what it asks for, through the
//! `clients`. `run` puts them together.

mod clients;
mod config;
mod context;
mod explain;
mod install;
mod log;
mod run;
mod state;
mod tasks;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::clients::health;
use crate::clients::imds::{self, Imds};
use crate::clients::service::{self, Exit, block_on};
// For the simulation.
#[doc(hidden)]
pub use crate::{
    config::Config,
    state::{Stage, State, Step},
};

/// Drains this node before EC2 takes it away, and watches its hardware.
#[derive(Parser)]
#[command(name = "drover-agent", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent
    Run(Host),
    /// Check the configuration, and print the interruption settings in force
    CheckConfig(Host),
    /// Show what the agent sees of this machine
    Probe {
        #[command(flatten)]
        host: Host,
        #[arg(short, long, default_value = "text")]
        output: Format,
    },
    /// Show the notices in the body of one SQS message
    ExplainEvent {
        /// The body, or - for standard input
        file: PathBuf,
        #[arg(short, long, default_value = "text")]
        output: Format,
    },
    /// Install this program as the host's service, from a privileged pod that shares the host's PIDs
    #[command(hide = true)]
    Install { host_root: PathBuf },
    /// Do nothing until stopped, as the pod that has installed the service must go on running
    #[command(hide = true)]
    Pause,
    /// Write the man pages and shell completions that the packages hold
    #[command(hide = true)]
    Manual { share: PathBuf },
    /// Serve NVML to the parent agent, which must outlive a hung driver
    #[command(hide = true)]
    NvmlProbe { library: PathBuf },
}

#[derive(Args)]
struct Host {
    /// The configuration file [default: /etc/drover/agent.toml under the host root]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Take the configuration from the instance's user data, where drover puts it for Bottlerocket
    #[arg(long, conflicts_with = "config")]
    config_from_user_data: bool,
    /// Where the host's file system is, when the agent runs in a container
    #[arg(long, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn main() -> ExitCode {
    drover_protocol::transport::install_crypto_provider();
    match execute(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", drover_protocol::error_chain(&*error).trim_end());
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(host) => run(&host),
        Command::CheckConfig(host) => {
            Ok(write!(std::io::stdout(), "{}", toml::to_string(&host.load()?)?)?)
        }
        Command::Probe { host, output } => {
            block_on(health::probe(&host.load()?.health, &host.host_root, output == Format::Json))
        }
        Command::ExplainEvent { file, output } => explain::explain(&file, output == Format::Json),
        Command::Install { host_root } => install::install(&host_root),
        Command::Pause => block_on(service::until_stopped()),
        Command::Manual { share } => Ok(drover_manual::write::<Cli>(&share)?),
        Command::NvmlProbe { library } => Ok(drover_health::serve_nvml(&library)?),
    }
}

fn run(host: &Host) -> Result<()> {
    // Read now, because after a package upgrade it names a deleted file.
    let program = std::env::current_exe()?;
    let config = host.load()?;
    let reload = || host.read().map(|it| it.0);
    match block_on(run::run(config, std::path::absolute(&host.host_root)?, &reload))? {
        Exit::Stop => Ok(()),
        Exit::Reload => service::start_afresh(&program),
    }
}

impl Host {
    fn read(&self) -> Result<(Config, Vec<String>)> {
        if !self.config_from_user_data {
            return config::load(self.config.as_deref(), &self.host_root);
        }
        // A thread of its own, because a reload asks from inside the runtime.
        let ask = || block_on(async { Imds::new(imds::endpoint(None)?)?.user_data().await });
        let user_data = std::thread::spawn(ask).join().ok().context("the request failed")?;
        Ok((config::from_user_data(&user_data.context("cannot read the user data")?)?, Vec::new()))
    }

    /// Also starts the log, as the configuration says how.
    fn load(&self) -> Result<Config> {
        let (config, remarks) = self.read()?;
        log::start(&config.log);
        for remark in remarks {
            tracing::warn!("{remark}");
        }
        Ok(config)
    }
}
