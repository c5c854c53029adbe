//! `drover uninstall`. Each step is safe to repeat, so a run that fails is finished by the next.
//!
//! The coordinator is stopped before any claim is deleted, since it would terminate that claim's
//! instance. It then cleans up in AWS, for which this program has no credentials.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use drover_api::labels::uninstall::{CONFIG_MAP, DONE, ERROR, RELEASING, STOPPED};
use drover_api::nodeclaim::Phase;
use drover_api::{NodeClaim, labels};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret, Service};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::connect::{Target, block_on, call, call_unless_gone};
use crate::coordinator::{LEASE, USUAL_NAMESPACE, find_lease};
use crate::remove::tear_down;
use crate::terminal::{Format, counted, print_json, print_verbatim};

const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const CRD_TIMEOUT: Duration = Duration::from_secs(2 * 60);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const WRITES_AT_ONCE: usize = 16;
const CONFLICTS_BORNE: usize = 8;

#[derive(Args)]
#[command(group(ArgGroup::new("nodes").required(true).args(["keep_nodes", "remove_nodes"])))]
pub(crate) struct Options {
    /// Leave the nodes and their pods running. Nothing replaces or terminates them afterwards
    #[arg(long)]
    keep_nodes: bool,
    /// Terminate the nodes, as `drover teardown` does, even where pods have nowhere to go
    #[arg(long)]
    remove_nodes: bool,
    /// Do it
    #[arg(long)]
    yes: bool,
    /// List the steps, and take none
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// The format of a dry run's output
    #[arg(short, long, value_name = "FORMAT", requires = "dry_run")]
    output: Option<Format>,
    /// Go on though no coordinator leads, and leave the clean-up in AWS to you
    #[arg(long, conflicts_with = "remove_nodes")]
    without_coordinator: bool,
}

struct Installation<'a> {
    target: &'a Target,
    client: Client,
    namespace: String,
    /// The Helm release, if there is one.
    release: Option<String>,
}

pub(crate) fn run(target: &Target, options: &Options) -> Result<()> {
    block_on(async {
        let client = target.connect().await?;
        let lease = find_lease(&client, target.namespace.as_deref()).await?;
        let namespace = target
            .namespace
            .clone()
            .or(lease.as_ref().and_then(Lease::namespace))
            .unwrap_or(USUAL_NAMESPACE.to_owned());
        let deployment =
            call(Api::<Deployment>::namespaced(client.clone(), &namespace).get_opt(LEASE)).await?;
        let release =
            deployment.and_then(|it| it.annotations().get("meta.helm.sh/release-name").cloned());
        let it = Installation { target, client, namespace, release };

        let is_cleaned_up = it.answer(DONE).await?.is_some();
        let has_leader = lease.is_some_and(|it| is_held(&it, Timestamp::now()));
        ensure!(
            !(has_leader && options.without_coordinator),
            "a coordinator leads, and can clean up; drop --without-coordinator"
        );
        ensure!(
            has_leader || is_cleaned_up || options.without_coordinator,
            "no coordinator leads in namespace {}, and only it can terminate nodes and clean up in AWS; mend it with the help of `drover doctor`, or use --keep-nodes --without-coordinator",
            it.namespace
        );
        if it.release.is_some() {
            it.helm(&["version"]).await?;
        }
        let claims = it.claims().await?;
        // A coordinator that is stopped brings no claim to rest, until the steps below resume it.
        if options.keep_nodes && has_leader && it.answer(STOPPED).await?.is_none() {
            ensure_at_rest(&claims)?;
        }
        if !options.yes {
            let steps = it.steps(options, claims.len());
            match options.output {
                Some(Format::Json) => print_json(&steps)?,
                _ => print_verbatim(&steps.join("\n"))?,
            }
            ensure!(options.dry_run, "nothing was done; add --yes to take these steps");
            return Ok(());
        }
        if !is_cleaned_up {
            it.release_nodes_and_clean_up(options).await?;
        }
        it.remove_objects().await?;
        print_verbatim(&last_words(options))
    })
}

fn is_held(lease: &Lease, now: Timestamp) -> bool {
    lease.spec.as_ref().is_some_and(|it| {
        // Generous, as this machine's clock is not the coordinator's.
        let is_fresh =
            it.renew_time.as_ref().is_some_and(|at| now.duration_since(at.0).as_secs() < 120);
        is_fresh && it.holder_identity.as_ref().is_some_and(|it| !it.is_empty())
    })
}

/// Nothing would finish starting or draining a node afterwards.
fn ensure_at_rest(claims: &[NodeClaim]) -> Result<()> {
    match claims.iter().find(|it| it.state().phase != Phase::Running || it.is_leaving()) {
        Some(claim) => bail!(
            "NodeClaim {} is starting or leaving; run this again once `drover status` shows no such node (`drover pause` stops new disruptions)",
            claim.name()
        ),
        None => Ok(()),
    }
}

fn last_words(options: &Options) -> String {
    let mut words = "drover is uninstalled. ".to_owned();
    if options.without_coordinator {
        words += "Nothing was done in AWS. Take the tag drover.dev/cluster off the nodes' instances, or a later drover will terminate them; \
            terminate any other instance with it; delete the launch templates with it, and the unused instance profiles under /drover/. ";
    }
    words
        + if options.keep_nodes {
            "Keep its stack or Terraform module while the nodes run, as their role is in it."
        } else {
            "Its stack or Terraform module can now be deleted."
        }
}

impl Installation<'_> {
    fn steps(&self, options: &Options, nodes: usize) -> Vec<String> {
        let (nodes, namespace) = (counted(nodes, "node"), &self.namespace);
        let steps = [
            options.remove_nodes.then(|| format!("Delete every pool and terminate {nodes}, stopping their pods whatever their budgets.")),
            Some("Stop the coordinator from acting.".to_owned()),
            options.keep_nodes.then(|| format!("Leave {nodes} running, without drover's finalizers.")),
            (!options.without_coordinator).then(|| "In AWS: untag the nodes that stay, terminate drover's instances that are not nodes (as in warm pools), and delete its launch templates and unused instance profiles.".to_owned()),
            self.release.as_ref().map(|it| format!("Uninstall the Helm release {namespace}/{it}.")),
            Some(format!("Delete drover's CRDs with every pool and class, and its CA, Service, Lease and history in namespace {namespace}.")),
        ];
        steps
            .into_iter()
            .flatten()
            .zip(1..)
            .map(|(step, number)| format!("{number}. {step}"))
            .collect()
    }

    async fn release_nodes_and_clean_up(&self, options: &Options) -> Result<()> {
        if options.remove_nodes && self.answer(STOPPED).await?.is_none() {
            print_verbatim("Terminating the nodes.")?;
            tear_down(&self.client, None).await?;
        }
        let request = Patch::Apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}}),
        );
        call(self.api::<ConfigMap>().patch(CONFIG_MAP, &PatchParams::apply("drover"), &request))
            .await
            .context("cannot ask the coordinator to stop")?;
        if !options.without_coordinator {
            let at_rest = async {
                self.wait_for(STOPPED, STOP_TIMEOUT).await?;
                let claims = self.claims().await?;
                ensure!(
                    options.keep_nodes || claims.is_empty(),
                    "nodes are left; run this again, with --keep-nodes if an earlier run had that"
                );
                ensure_at_rest(&claims)
            };
            // Only before any claim was let go is it safe for the coordinator to carry on.
            if let Err(error) = at_rest.await {
                if self.answer(RELEASING).await?.is_none() {
                    delete(self.api::<ConfigMap>(), CONFIG_MAP).await?;
                }
                return Err(error);
            }
        }
        let finished = async {
            self.write(RELEASING, Some("true")).await?;
            self.release_nodes().await?;
            if !options.without_coordinator {
                print_verbatim(&self.wait_for(DONE, CLEANUP_TIMEOUT).await?)?;
            }
            anyhow::Ok(())
        };
        finished.await.with_context(|| format!("run this again until it ends; do not delete the ConfigMap {CONFIG_MAP}, or the coordinator takes the nodes for orphans and terminates them"))
    }

    async fn release_nodes(&self) -> Result<()> {
        let nodes = Api::<Node>::all(self.client.clone());
        let ours =
            call(nodes.list_metadata(&ListParams::default().labels(labels::NODE_POOL))).await?;
        let released =
            stream::iter(ours).map(async |it| release_node(&nodes, &it.name_any()).await);
        released.buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await?;

        let claims = Api::<NodeClaim>::all(self.client.clone());
        let no_finalizers = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        let deleted = stream::iter(self.claims().await?).map(async |it| {
            call_unless_gone(claims.patch(it.name(), &PatchParams::default(), &no_finalizers))
                .await?;
            delete(claims.clone(), it.name()).await
        });
        deleted.buffer_unordered(WRITES_AT_ONCE).try_collect().await
    }

    async fn remove_objects(&self) -> Result<()> {
        match &self.release {
            // This takes the coordinator's rights at once, so it writes nothing more. Helm must not
            // wait for the pods: an agent's never ends on a node that is down.
            Some(release) => self.helm(&["uninstall", release, "--cascade=background"]).await?,
            None => print_verbatim(
                "There is no Helm release; remove the coordinator by whatever installed it.",
            )?,
        }
        for crd in drover_api::crds() {
            delete_crd(&self.client, &crd.name_any()).await?;
        }
        delete(self.api::<Service>(), "drover-agents").await?;
        delete(self.api::<Secret>(), "drover-ca").await?;
        delete(self.api::<ConfigMap>(), "drover-history").await?;
        delete(self.api::<Lease>(), LEASE).await?;
        delete(self.api::<ConfigMap>(), CONFIG_MAP).await
    }

    async fn claims(&self) -> Result<Vec<NodeClaim>> {
        let claims = call_unless_gone(
            Api::<NodeClaim>::all(self.client.clone()).list(&ListParams::default()),
        )
        .await;
        Ok(claims.context("cannot list the NodeClaims")?.map(|it| it.items).unwrap_or_default())
    }

    async fn answer(&self, key: &str) -> Result<Option<String>> {
        Ok(call(self.api::<ConfigMap>().get_opt(CONFIG_MAP))
            .await?
            .and_then(|it| it.data?.remove(key)))
    }

    async fn write(&self, key: &str, value: Option<&str>) -> Result<()> {
        let patch = Patch::Merge(json!({"data": {key: value}}));
        call(self.api::<ConfigMap>().patch(CONFIG_MAP, &PatchParams::default(), &patch))
            .await
            .map(drop)
    }

    async fn wait_for(&self, key: &str, limit: Duration) -> Result<String> {
        // The coordinator tries again once the error of an earlier run is gone.
        self.write(ERROR, None).await?;
        let answered = async {
            loop {
                if let Some(answer) = self.answer(key).await? {
                    return Ok(answer);
                } else if let Some(error) = self.answer(ERROR).await? {
                    bail!("it cannot clean up in AWS: {error}");
                }
                sleep(LOOK_EVERY).await;
            }
        };
        timeout(limit, answered).await.context("the coordinator did not answer; see its log, and upgrade it and its chart if they are older than this program")?
    }

    async fn helm(&self, arguments: &[&str]) -> Result<()> {
        let mut helm = Command::new("helm");
        helm.args(arguments).args(["--namespace", &self.namespace]).kill_on_drop(true);
        if let Some(file) = &self.target.kubeconfig {
            helm.arg("--kubeconfig").arg(file);
        }
        helm.args(self.target.context.iter().map(|it| format!("--kube-context={it}")));
        let ran = timeout(CLEANUP_TIMEOUT, helm.output()).await.context("helm did not finish")?;
        let ran = ran.context("cannot run helm, which installed drover; put it on the PATH")?;
        ensure!(ran.status.success(), "helm: {}", String::from_utf8_lossy(&ran.stderr).trim());
        Ok(())
    }

    fn api<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

/// A node that was never opened, is being drained or has a faulty device stays closed.
async fn release_node(nodes: &Api<Node>, name: &str) -> Result<()> {
    let mut outcome = Ok(());
    for _ in 0..CONFLICTS_BORNE {
        let Some(node) = call(nodes.get_opt(name)).await? else { return Ok(()) };
        let finalizers: Vec<_> =
            node.finalizers().iter().filter(|it| *it != labels::FINALIZER).collect();
        let taints = node.spec.iter().flat_map(|it| it.taints.iter().flatten());
        let taints: Vec<_> = taints
            .filter(|it| ![labels::NEXT_TAINT, labels::RESERVED_TAINT].contains(&it.key.as_str()))
            .collect();
        // With that label, a later drover would delete the Node whenever it was not Ready.
        let metadata = json!({"resourceVersion": node.resource_version(), "finalizers": finalizers, "labels": {labels::NODE_CLAIM: null}});
        let patch = json!({"metadata": metadata, "spec": {"taints": taints}});
        outcome =
            call_unless_gone(nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
                .await
                .map(drop);
        if outcome.is_ok() {
            break;
        }
    }
    outcome.with_context(|| format!("cannot let go of Node {name}"))
}

/// Waits for it to go, as an installation made before then would lose it.
async fn delete_crd(client: &Client, name: &str) -> Result<()> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    delete(crds.clone(), name).await?;
    let gone = async {
        while call(crds.get_metadata_opt(name)).await?.is_some() {
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    };
    timeout(CRD_TIMEOUT, gone).await.with_context(|| {
        format!("the CRD {name} does not go; remove the finalizers of what `kubectl get {name}` lists, and run this again")
    })?
}

async fn delete<K: Clone + Debug + DeserializeOwned>(api: Api<K>, name: &str) -> Result<()> {
    call_unless_gone(api.delete(name, &DeleteParams::default()))
        .await
        .map(drop)
        .with_context(|| format!("cannot delete {name}"))
}
