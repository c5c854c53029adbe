//! `drover dashboard`: keeps a local port forwarded to the web page of whichever coordinator leads.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::connect::{REQUEST_TIMEOUT, Target, block_on};
use crate::coordinator::{Coordinator, Leader};
use crate::terminal::{print_verbatim, remark};

/// How often to look for a new leader.
const LOOK_EVERY: Duration = Duration::from_secs(3);

#[derive(Args)]
pub(crate) struct Options {
    /// The local port to forward [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address, as is done anyway when stdout is no terminal
    #[arg(long)]
    no_browser: bool,
}

pub(crate) fn run(target: &Target, options: &Options) -> Result<()> {
    block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        // Leaving by way of a signal's default action would leave kubectl running.
        tokio::select! {
            outcome = show(target, options) => outcome,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })
}

async fn show(target: &Target, options: &Options) -> Result<()> {
    let client = target.connect().await?;
    let coordinator =
        Coordinator::reach(target, &client, target.namespace.as_deref(), options.port.unwrap_or(0))
            .await?;
    let url = format!("http://127.0.0.1:{}/", coordinator.port);
    print_verbatim(&url)?;
    if !options.no_browser && std::io::stdout().is_terminal() && open::that_detached(&url).is_err()
    {
        remark("No browser could be started, so open that address yourself.");
    }
    if coordinator.forward.is_none() {
        remark("The coordinator runs on this machine, so no port needs forwarding.");
        return Ok(());
    }
    remark("The page works until you press Ctrl-C.");
    keep_forwarding(target, &client, coordinator).await
}

async fn keep_forwarding(
    target: &Target,
    client: &Client,
    mut coordinator: Coordinator,
) -> Result<()> {
    let (namespace, port) = (target.namespace.as_deref(), coordinator.port);
    loop {
        sleep(LOOK_EVERY).await;
        let leader = timeout(REQUEST_TIMEOUT, Leader::find(client, namespace)).await;
        let replaced = matches!(leader, Ok(Ok(leader)) if leader != coordinator.leader);
        if let Some(kubectl) = &mut coordinator.forward {
            if !replaced && kubectl.try_wait()?.is_none() {
                continue;
            }
            // Waits for its end, which frees the port.
            kubectl.kill().await?;
        }
        match Coordinator::reach(target, client, namespace, port).await {
            Ok(next) => coordinator = next,
            Err(error) => remark(format_args!("{error:#}. Trying again.")),
        }
    }
}
