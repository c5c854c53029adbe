//! `drover-sandbox`: try drover on one machine, with no AWS account.

mod daemon;
mod demo;
mod inject;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Parser, Subcommand};
use drover_sandbox::Settings;
use tokio::signal::unix::{SignalKind, signal};

/// A real Kubernetes control plane and the real drover, with stand-ins for AWS and the kubelet.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Where a sandbox that is left up keeps its files [default: "sandbox" in drover's cache folder]
    #[arg(long, global = true, env = "DROVER_SANDBOX_DIR")]
    dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an application through launch, a spot interruption and scale-down, and tell the story
    Demo,
    /// Start a sandbox, leave it up, and print the path of its kubeconfig
    Up(Up),
    /// List the instances, and the claims, nodes and pods
    Show,
    /// Print every call that AWS has had, as JSON
    Calls,
    /// Print, as JSON, what a virtual machine needs to stand in for an instance. Needs --no-agents
    Machine {
        /// An instance id or a node name
        instance: String,
    },
    /// Make something go wrong
    #[command(subcommand)]
    Inject(inject::Fault),
    /// Stop the sandbox and remove its files
    Down,
}

#[derive(Args)]
struct Up {
    /// Stay attached, and stop the sandbox on Ctrl-C
    #[arg(long)]
    foreground: bool,
    /// Seconds from an instance's start until its Node registers
    #[arg(long, default_value = "2", value_parser = seconds)]
    boot_time: Duration,
    /// About how many seconds each add-on then takes: the network, the EBS driver, a device plugin
    #[arg(long, default_value = "2", value_parser = seconds)]
    add_on_time: Duration,
    /// Start no agents, for large fleets. The class needs `agent: {enabled: false}`
    #[arg(long)]
    no_agents: bool,
    /// Flags for `drover-coordinator run`
    #[arg(last = true)]
    coordinator_args: Vec<String>,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = tokio::select! {
        // First, so that the handlers are in place before anything starts.
        biased;
        outcome = interrupted() => outcome,
        outcome = run(Cli::parse()) => outcome,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("drover-sandbox: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(cli: Cli) -> Result<()> {
    let home = daemon::Home::new(cli.dir)?;
    match cli.command {
        Command::Demo => demo::run().await,
        Command::Up(up) if up.foreground => {
            let settings = Settings {
                boot_time: up.boot_time,
                add_on_time: up.add_on_time,
                agents: !up.no_agents,
                coordinator_args: up.coordinator_args,
                ..Settings::default()
            };
            home.serve(settings).await
        }
        Command::Up(_) => home.detach().await,
        _ => home.forward().await,
    }
}

/// Losing the race to this drops whatever was running, which stops its processes.
async fn interrupted() -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}
