//! The process: its flags and log, leader election, and what the leader starts.

mod dashboard;
mod doctor;
mod flags;
mod history;
mod http;
mod leader;
pub mod leader_election;
mod service;
mod standby;
mod uninstall;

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

use crate::agents::authority;
use flags::{Command, CommandLine, LogFormat, Run};
use http::Role;
use leader::Clients;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

// With more workers, each event of a watch would also wake another thread, and gain nothing by it.
// Planning and the agents have threads of their own.
#[tokio::main(worker_threads = 1)]
pub async fn main() -> ExitCode {
    let CommandLine { command, log_format } = CommandLine::parse();
    start_log(log_format);
    let outcome = match command {
        Command::Run(flags) => run(&flags).await,
        Command::Catalog => print_catalog().await,
        Command::Commitments => print_commitments().await,
        Command::RotateCa { namespace } => rotate_ca(&namespace).await,
    };
    outcome
        .inspect_err(|error| error!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn start_log(format: LogFormat) {
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,drover=info"));
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    match format {
        LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

async fn run(flags: &Run) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    });
    let status = Arc::new(http::Status::default());
    let cache = Arc::clone(&status.cache);
    let listener = TcpListener::bind(flags.http_listen).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {}; choose another --http-listen", flags.http_listen)
    })?;
    let identity = match flags.identity.as_ref().or(flags.pod.as_ref()) {
        Some(identity) => identity.clone(),
        // No two live processes share this, and a restarted one gets it back.
        None => format!("{}/{}", hostname::get()?.display(), listener.local_addr()?),
    };
    tokio::spawn(http::serve(listener, Arc::clone(&status)));
    let (dashboard, annotations) =
        dashboard::start(flags.dashboard_listen, &flags.cluster_name, &identity).await?;

    let become_leader = async {
        let clients = tokio::time::timeout(CONNECT_TIMEOUT, Clients::connect(flags)).await;
        let clients = clients.context(
            "the API server or AWS did not answer, or the agents' load balancer has no address",
        )??;
        let leadership =
            standby::until_leader(flags, &identity, annotations, &clients, &status).await;
        anyhow::Ok((clients, leadership))
    };
    let (clients, mut leadership) = tokio::select! {
        leader = become_leader => leader?,
        () = &mut stop => return Ok(()),
    };
    info!("{identity} leads cluster {}", flags.cluster_name);
    status.set_role(Role::Leader);
    let mut history =
        history::HistoryStore::new(clients.kube.clone(), &flags.namespace, dashboard.clone());
    let uninstall = uninstall::Uninstall::new(
        clients.kube.clone(),
        &flags.namespace,
        clients.cloud.clone(),
        clients.token_prefix.clone(),
    );
    let outcome = tokio::select! {
        // After a pause of the whole process, the Lease is looked at before anything is decided.
        biased;
        lost = leadership.hold() => return Err(lost),
        outcome = uninstall.interrupt(leader::lead(flags, &identity, clients, cache, dashboard)) => outcome,
        never = history.keep() => match never {},
        () = stop => Ok(()),
    };
    history.store().await;
    if let Err(error) = leadership.release().await {
        warn!("cannot give up the Lease, so the next leader has to wait it out: {error:#}");
    }
    outcome
}

async fn rotate_ca(namespace: &str) -> Result<()> {
    let client = kube::Client::try_default().await;
    authority::rotate(
        client.context("cannot find the cluster; set KUBECONFIG, or run in a pod")?,
        namespace,
    )
    .await?;
    Ok(writeln!(
        stdout(),
        "The CA has a new key. To put it to use: kubectl -n {namespace} rollout restart deployment/drover-coordinator"
    )?)
}

async fn print_catalog() -> Result<()> {
    let catalog = drover_aws::read_catalog(&drover_interruption::sdk::load().await).await?;
    Ok(writeln!(stdout(), "{}", serde_json::to_string(&catalog)?)?)
}

async fn print_commitments() -> Result<()> {
    let all = drover_aws::read_commitments(&drover_interruption::sdk::load().await).await?;
    anyhow::ensure!(
        !all.is_empty(),
        "the account has no active Savings Plan or Linux Reserved Instance for this region; use the credentials of the account that bought them"
    );
    let advice =
        "# Each is listed whole. Lower its amount to the part that only this cluster uses.";
    Ok(write!(stdout(), "{advice}\n{}", serde_saphyr::to_string_multiple(&all)?)?)
}
