//! Completion in the shell, which calls this program back, so that it can offer the cluster's names.

use std::io;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate, Shell};
use drover_api::{NodeClaim, NodePool};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::timeout;

use crate::CommandLine;
use crate::connect::{Target, block_on};
use crate::explain::Kind;

const VARIABLE: &str = "DROVER_COMPLETE";
/// Someone is waiting at a prompt.
const PATIENCE: Duration = Duration::from_secs(2);

/// If the shell is asking, answers it and exits.
pub(crate) fn answer() {
    CompleteEnv::with_factory(CommandLine::command).var(VARIABLE).complete();
}

pub(crate) fn script(shell: Shell) -> io::Result<Vec<u8>> {
    let (shells, mut script) = (Shells::builtins(), Vec::new());
    let completer = shells.completer(&shell.to_string()).ok_or(io::ErrorKind::Unsupported)?;
    completer.write_registration(VARIABLE, "drover", "drover", "drover", &mut script)?;
    Ok(script)
}

pub(crate) fn pools() -> ArgValueCandidates {
    ArgValueCandidates::new(|| candidates(Some(Kind::Pool)))
}

pub(crate) fn nodes() -> ArgValueCandidates {
    ArgValueCandidates::new(|| candidates(Some(Kind::Node)))
}

/// Of the kind that was typed before.
pub(crate) fn explained() -> ArgValueCandidates {
    ArgValueCandidates::new(|| candidates(None))
}

/// None if the cluster cannot be asked, as an error would garble the prompt.
fn candidates(kind: Option<Kind>) -> Vec<CompletionCandidate> {
    let ask = async {
        let words = std::env::args_os().skip_while(|it| it != "--").skip(1);
        let typed = CommandLine::command().ignore_errors(true).try_get_matches_from(words)?;
        let typed_kind =
            || typed.subcommand_matches("explain")?.get_one::<String>("kind")?.parse().ok();
        let Some(kind) = kind.or_else(typed_kind) else { return Ok(Vec::new()) };
        let target = Target::from_arg_matches(&typed)?;
        names(kind, target.connect().await?, target.namespace.as_deref()).await
    };
    let names = block_on(async { timeout(PATIENCE, ask).await? });
    names.unwrap_or_default().into_iter().map(CompletionCandidate::new).collect()
}

async fn names(kind: Kind, client: Client, namespace: Option<&str>) -> Result<Vec<String>> {
    fn of(objects: impl IntoIterator<Item = impl ResourceExt>) -> Vec<String> {
        objects.into_iter().map(|it| it.name_any()).collect()
    }
    let (all, namespace) =
        (ListParams::default(), namespace.unwrap_or(client.default_namespace()).to_owned());
    Ok(match kind {
        Kind::Pod => of(Api::<Pod>::namespaced(client, &namespace).list_metadata(&all).await?),
        Kind::Deployment => {
            of(Api::<Deployment>::namespaced(client, &namespace).list_metadata(&all).await?)
        }
        Kind::Pool => of(Api::<NodePool>::all(client).list_metadata(&all).await?),
        Kind::Node => {
            let claims = Api::<NodeClaim>::all(client).list(&all).await?;
            claims
                .iter()
                .map(|it| it.state().node_name.as_deref().unwrap_or(it.name()).to_owned())
                .collect()
        }
    })
}
