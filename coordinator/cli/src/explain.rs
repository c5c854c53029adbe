//! `drover explain`. The coordinator answers from its last plan. Failing that, the same planner is
//! run here on what the API server has.

use std::str::FromStr;

use anyhow::{Context, Result, bail};
use clap::Args;
use clap_complete::{ArgValueCandidates, CompletionCandidate};
use drover_explain::Answer;
use drover_planner::plan;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};

use crate::connect::{Target, block_on, call};
use crate::coordinator::Coordinator;
use crate::mirror::{Mirror, Observed};
use crate::observe::without_coordinator;
use crate::terminal::{Format, HEADING, Text, print_json};

#[derive(Args)]
pub(crate) struct Options {
    /// pod, node, pool or deployment; or KIND/NAME, as kubectl prints it
    #[arg(add = ArgValueCandidates::new(|| ["pod", "node", "pool", "deployment"].map(CompletionCandidate::new).into()))]
    kind: String,
    /// A pod's or a Deployment's may be NAMESPACE/NAME, and a node's its claim's or its instance id
    #[arg(add = crate::completion::explained())]
    name: Option<String>,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Pod,
    Node,
    Pool,
    Deployment,
}

impl FromStr for Kind {
    type Err = anyhow::Error;

    /// kubectl prints a kind with its group, as in `deployment.apps`.
    fn from_str(word: &str) -> Result<Self> {
        Ok(match word.to_lowercase().split('.').next().unwrap_or_default().trim_end_matches('s') {
            "pod" | "po" => Self::Pod,
            "node" | "no" | "nodeclaim" => Self::Node,
            "pool" | "nodepool" => Self::Pool,
            "deployment" | "deploy" => Self::Deployment,
            _ => bail!("cannot explain a {word}; give pod, node, pool or deployment"),
        })
    }
}

pub(crate) fn run(target: &Target, options: &Options) -> Result<()> {
    let apart = options.name.as_deref().map(|name| (options.kind.as_str(), name));
    let (kind, name) = apart
        .or(options.kind.split_once('/'))
        .context("give a kind and a name, as in: drover explain pod NAME")?;
    let kind = kind.parse()?;
    let answer = block_on(async {
        let client = target.connect().await?;
        let usual = target.namespace.as_deref().unwrap_or(client.default_namespace());
        let (namespace, within) = name.split_once('/').unwrap_or((usual, name));
        match kind {
            Kind::Pod => pod(target, &client, namespace, within).await,
            Kind::Node => node(target, &client, name).await,
            Kind::Pool => pool(&client, name).await,
            Kind::Deployment => deployment(target, &client, namespace, within).await,
        }
    })?;
    match options.output {
        Format::Text => render(&answer).print(),
        Format::Json => print_json(&answer),
    }
}

async fn pod(target: &Target, client: &Client, namespace: &str, name: &str) -> Result<Answer> {
    let answer = match ask(target, client, &["pods", namespace, name]).await {
        Ok(answer) => answer,
        Err(why) => {
            let Observed { snapshot, .. } =
                without_coordinator(Mirror::new(client, false), &why).await?;
            let now = Timestamp::now();
            Answer::for_pod(namespace, name, &snapshot, &plan(&snapshot, now).provisioning, now)
        }
    };
    answer.with_context(|| format!("there is no pod {name} in namespace {namespace}, or it has finished; -n chooses the namespace"))
}

async fn node(target: &Target, client: &Client, name: &str) -> Result<Answer> {
    let answer = match ask(target, client, &["nodes", name]).await {
        Ok(answer) => answer,
        Err(why) => {
            let mirror = Mirror::new(client, false).with_decisions("involvedObject.kind=NodeClaim");
            let Observed { snapshot, decisions, .. } = without_coordinator(mirror, &why).await?;
            let now = Timestamp::now();
            Answer::for_node(name, &snapshot, &plan(&snapshot, now).provisioning, &decisions, now)
        }
    };
    answer.with_context(|| {
        format!("there is no node, claim or instance {name}; `drover status -o wide` lists them")
    })
}

async fn pool(client: &Client, name: &str) -> Result<Answer> {
    let mut mirror = Mirror::new(client, false).with_fleet();
    let snapshot = mirror.read().await?.snapshot;
    mirror.require_drover()?;
    Answer::for_pool(name, &snapshot, Timestamp::now())
        .with_context(|| format!("there is no pool {name}; `drover status` lists them"))
}

async fn deployment(
    target: &Target,
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Answer> {
    let found =
        call(Api::<Deployment>::namespaced(client.clone(), namespace).get_opt(name)).await?;
    let found = found.with_context(|| {
        format!("there is no Deployment {name} in namespace {namespace}; -n chooses the namespace")
    })?;
    let its_pods = ListParams::default().labels_from(&found.spec.selector.try_into()?);
    let pods = call(Api::<Pod>::namespaced(client.clone(), namespace).list(&its_pods)).await?;
    let mut interner = drover_planner::cluster::Interner::default();
    let pods: Vec<_> =
        pods.iter().map(|it| interner.pod(it)).filter(|it| it.is_workload()).collect();
    let pending = match pods.iter().find(|it| it.node.is_none()) {
        Some(first) => Some(pod(target, client, namespace, &first.name).await?),
        None => None,
    };
    Ok(Answer::for_deployment(format!("{namespace}/{name}"), &pods, pending))
}

async fn ask(target: &Target, client: &Client, path: &[&str]) -> Result<Option<Answer>> {
    Coordinator::reach(target, client, None, 0).await?.ask(path).await
}

fn render(answer: &Answer) -> Text {
    let mut text = Text::default();
    text.styled(HEADING, &answer.name);
    text.line(&answer.summary);
    for section in &answer.sections {
        text.section(&section.heading);
        section.lines.iter().for_each(|line| text.line(format_args!("  {line}")));
    }
    text
}
