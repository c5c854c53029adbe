//! drover, the command line. Results go to stdout, and remarks to stderr.

mod completion;
mod connect;
mod coordinator;
mod cost;
mod dashboard;
mod doctor;
mod explain;
mod import;
mod manifests;
mod mirror;
mod observe;
mod pause;
mod plan;
mod reference;
mod remove;
mod rollout;
mod snapshot;
mod status;
mod terminal;
mod uninstall;
mod windows;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Plans, explains and rolls the EC2 nodes of a Kubernetes cluster.
#[derive(Parser)]
#[command(name = "drover", version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: connect::Target,
}

#[derive(Subcommand)]
enum Command {
    /// Show the nodes that drover would launch for some manifests, and their cost
    Plan(plan::Options),
    /// Convert Karpenter, kOps, eksctl or Spot Ocean files to drover's, and list what changes
    Import(manifests::Files),
    /// Check pools, classes and workloads without a cluster
    Validate(import::Validate),
    /// Find what would keep nodes from launching or joining, and say how to mend it
    Doctor(doctor::Options),
    /// Show the pools: their cost, spot share, use, health, interruptions and rollouts
    Status(status::Options),
    /// Split the bill by namespace, workload, pool or label, and show what keeps it from being lower
    Cost(cost::Options),
    /// Say why a pod or a Deployment is pending, why a node is there, or how a pool is
    Explain(explain::Options),
    /// Start, follow and steer the replacement of a pool's nodes
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Stop rolls, expiry, consolidation and scale-down, in one pool or in all
    Pause(pause::Pause),
    /// End a pause
    Resume(pause::Resume),
    /// Replace one node now, room first, whatever its pool's windows and budgets
    Replace(remove::Replace),
    /// Delete pools and terminate their nodes, even where pods have nowhere to go
    Teardown(remove::Teardown),
    /// Remove drover from the cluster and clean up in AWS, keeping or removing its nodes
    Uninstall(uninstall::Options),
    /// Show when a pool's windows and budgets let its nodes be disrupted
    Windows(windows::Options),
    /// Open the coordinator's read-only web page
    Dashboard(dashboard::Options),
    /// Print what the planner sees, without secrets, for `drover plan -f` to replay
    Snapshot,
    /// Print the CustomResourceDefinitions, for `kubectl apply --server-side -f -`
    Crds {
        /// Print those of ProvisioningRequest and CapacityBuffer instead, for a cluster that lacks them
        #[arg(long)]
        autoscaling: bool,
    },
    /// Print the API reference, as Markdown
    #[command(hide = true)]
    Reference,
    /// Write the man pages and shell completions that the packages hold
    #[command(hide = true)]
    Manual { share: std::path::PathBuf },
    /// Print the script that completes drover's commands and the cluster's names in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    completion::answer();
    match run(CommandLine::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            anstream::eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(CommandLine { command, target }: CommandLine) -> Result<()> {
    match command {
        Command::Plan(options) => plan::run(&target, &options),
        Command::Import(files) => import::import(&files),
        Command::Validate(options) => import::validate(&options),
        Command::Status(options) => status::run(&target, &options),
        Command::Cost(options) => cost::run(&target, &options),
        Command::Explain(options) => explain::run(&target, &options),
        Command::Dashboard(options) => dashboard::run(&target, &options),
        Command::Rollout(command) => rollout::run(&target, &command),
        Command::Pause(options) => pause::pause(&target, &options),
        Command::Resume(options) => pause::resume(&target, &options),
        Command::Replace(options) => remove::replace(&target, &options),
        Command::Teardown(options) => remove::teardown(&target, &options),
        Command::Doctor(options) => doctor::run(&target, &options),
        Command::Uninstall(options) => uninstall::run(&target, &options),
        Command::Windows(options) => windows::run(&target, &options),
        Command::Snapshot => snapshot::run(&target),
        Command::Crds { autoscaling } => {
            let crds =
                if autoscaling { drover_api::autoscaling::crds() } else { drover_api::crds() };
            terminal::print_verbatim(serde_saphyr::to_string_multiple(&crds)?.trim_end())
        }
        Command::Reference => terminal::print_verbatim(&reference::markdown()?),
        Command::Manual { share } => {
            Ok(drover_manual::write_with::<CommandLine>(&share, completion::script)?)
        }
        Command::Completions { shell } => {
            terminal::print_verbatim(String::from_utf8(completion::script(shell)?)?.trim_end())
        }
    }
}
