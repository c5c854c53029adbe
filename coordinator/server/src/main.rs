//! drover-coordinator: observes the cluster and EC2, has the planner decide, and acts.
//!
//! All that must outlive the process is in Kubernetes. When anything goes wrong beyond a retry, or
//! leadership is in doubt, it exits, and the next one carries on from what it observes.

mod agents;
mod authority;
mod aws_watch;
mod events;
mod executor;
mod flags;
mod health;
mod http;
mod lead;
mod leader;
mod round;
mod store;

use std::io::{IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};
use tracing_subscriber::EnvFilter;

use flags::{Command, CommandLine, Run};
use lead::Clients;
use leader::Leadership;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// What the leader's tasks share.
struct Coordinator {
    kube: kube::Client,
    drainer: drover_drain::Drainer,
    cloud: drover_aws::Cloud,
    store: Arc<store::Store>,
    events: events::Events,
    terminator: executor::Terminator,
    agent_settings: drover_aws::AgentSettings,
}

#[tokio::main]
async fn main() -> ExitCode {
    let command = CommandLine::parse().command;
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,drover=info"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .with_target(false)
        .init();
    let outcome = match command {
        Command::Run(flags) => run(&flags).await,
        Command::Catalog => print_catalog().await,
    };
    outcome
        .inspect_err(|error| error!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(flags: &Run) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut stop = std::pin::pin!(async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    });
    let store = Arc::new(store::Store::default());
    let listener = TcpListener::bind(flags.http_listen).await;
    let listener = listener.with_context(|| {
        format!(
            "cannot listen on {}; choose another --http-listen",
            flags.http_listen
        )
    })?;
    tokio::spawn(http::serve(listener, Arc::clone(&store)));

    let identity = match &flags.identity {
        Some(identity) => identity.clone(),
        None => hostname::get()?.to_string_lossy().into_owned(),
    };
    let become_leader = async {
        let clients = tokio::time::timeout(CONNECT_TIMEOUT, Clients::connect(flags)).await;
        let clients = clients.context("the API server or AWS did not answer")??;
        let leadership =
            Leadership::acquire(clients.kube.clone(), &flags.namespace, &identity).await;
        anyhow::Ok((clients, leadership))
    };
    let (clients, mut leadership) = tokio::select! {
        leader = become_leader => leader?,
        () = &mut stop => return Ok(()),
    };
    info!("{identity} leads cluster {}", flags.cluster_name);
    let outcome = tokio::select! {
        outcome = lead::lead(flags, &identity, clients, store) => outcome,
        lost = leadership.hold() => return Err(lost),
        () = stop => Ok(()),
    };
    if let Err(error) = leadership.release().await {
        warn!("cannot give up the Lease, so the next leader has to wait it out: {error:#}");
    }
    outcome
}

async fn print_catalog() -> Result<()> {
    let catalog = drover_aws::read_catalog(&drover_interruption::sdk::load().await).await?;
    Ok(writeln!(stdout(), "{}", serde_json::to_string(&catalog)?)?)
}
