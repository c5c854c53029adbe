//! `drover explain`. The coordinator answers from its last plan. Failing that, the same planner is
//! run here on what the API server has.

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use drover_explain::Answer;
use drover_planner::plan;
use jiff::Timestamp;
use kube::Client;

use crate::connect::{Target, block_on};
use crate::coordinator::Coordinator;
use crate::mirror::{Mirror, Observed};
use crate::observe::without_coordinator;
use crate::terminal::{HEADING, Text, print_json};

#[derive(Args)]
pub(crate) struct Options {
    /// What to explain
    kind: Kind,
    /// The pod, as NAME or NAMESPACE/NAME, or the node, by its name, its claim's or its instance id
    name: String,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Why it is pending, pool by pool, or which node is on its way
    #[value(aliases = ["pods", "po"])]
    Pod,
    /// Why it exists, why this type, and what keeps it from being removed or rolled
    #[value(aliases = ["nodes", "no", "nodeclaim"])]
    Node,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(crate) fn run(target: &Target, options: &Options) -> Result<()> {
    let answer = block_on(async {
        let client = target.connect().await?;
        match options.kind {
            Kind::Pod => pod(target, &client, &options.name).await,
            Kind::Node => node(target, &client, &options.name).await,
        }
    })?;
    match options.output {
        Format::Text => render(&answer).print(),
        Format::Json => print_json(&answer),
    }
}

async fn pod(target: &Target, client: &Client, name: &str) -> Result<Answer> {
    let usual = target.namespace.as_deref().unwrap_or(client.default_namespace());
    let (namespace, name) = name.split_once('/').unwrap_or((usual, name));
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
