//! The checks of drover's own pods and objects.

use anyhow::Result;
use drover_api::condition::READY;
use drover_api::nodeclaim::{LAUNCHED, Phase};
use drover_api::{EC2NodeClass, NodePool, labels};
use drover_cloud::doctor::Finding;
use drover_explain::SnapshotFile;
use drover_planner::agent_upgrade;
use drover_planner::state::ClusterState;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use tokio::time::sleep;

use super::{LOOK_EVERY, LOOK_UP_TIME};
use crate::connect::{call, call_unless_gone};
use crate::terminal::counted;

pub(super) async fn coordinator_pods(client: &Client, namespace: &str) -> Result<Vec<Pod>> {
    let ours = ListParams::default().labels("app.kubernetes.io/name=drover-coordinator");
    Ok(call(Api::<Pod>::namespaced(client.clone(), namespace).list(&ours)).await?.items)
}

pub(super) async fn coordinator(
    client: &Client,
    namespace: &str,
    unreached: Option<&anyhow::Error>,
) -> Result<Vec<Finding>> {
    let mut findings = vec![match unreached {
        None => Finding::passed("it leads, and answers"),
        Some(error) => Finding::failed(
            format!("{error:#}"),
            format!(
                "install or upgrade the chart, or see `kubectl -n {namespace} logs deployment/drover-coordinator`"
            ),
        ),
    }];
    // A failure to list must not hide the finding above.
    for pod in coordinator_pods(client, namespace).await.unwrap_or_default() {
        let fix = match pod.spec.as_ref().and_then(|it| it.node_name.as_ref()) {
            None => "give each replica a node of its own that neither drover nor Karpenter runs",
            Some(_) => {
                "check the chart's image; if credentials are missing, set up Pod Identity or IRSA and delete the pod"
            }
        };
        findings.extend(trouble(&pod).map(|it| Finding::warning(it, fix)));
    }
    Ok(findings)
}

/// Why a pod cannot be scheduled, or a container of it cannot run.
fn trouble(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let unscheduled = status
        .conditions
        .iter()
        .flatten()
        .find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let mut containers = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses)
        .flatten()
        .filter(|it| !it.ready);
    let why = unscheduled.and_then(|it| it.message.clone()).or_else(|| {
        containers.find_map(|it| {
            let ended = [&it.state, &it.last_state]
                .into_iter()
                .flatten()
                .find_map(|it| it.terminated.as_ref())
                .filter(|it| it.exit_code != 0);
            let last_words =
                ended.and_then(|it| Some(it.message.as_ref()?.lines().next_back()?.to_owned()));
            last_words.or_else(|| it.state.as_ref()?.waiting.as_ref()?.message.clone())
        })
    })?;
    Some(format!("pod {}/{}: {why}", pod.namespace().unwrap_or_default(), pod.name_any()))
}

pub(super) async fn pools(client: &Client) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for resource in [ApiResource::erase::<EC2NodeClass>(&()), ApiResource::erase::<NodePool>(&())] {
        let (api, kind) =
            (Api::<DynamicObject>::all_with(client.clone(), &resource), &resource.kind);
        let Some(objects) = list_once_settled(&api).await? else {
            return Ok(vec![Finding::failed(
                "drover's CRDs are missing",
                "install the chart, or: drover crds | kubectl apply --server-side -f -",
            )]);
        };
        if objects.is_empty() {
            findings.push(Finding::warning(
                format!("there is no {kind}, so nothing is launched, and little can be checked"),
                "apply one, or convert yours with `drover import`",
            ));
        }
        for object in objects {
            let name = object.name_any();
            let describe = format!("kubectl describe {}.drover.dev {name}", resource.plural);
            findings.push(match ready(&object) {
                Some(it) if it["status"] == "True" => {
                    Finding::passed(format!("{kind} {name} is Ready"))
                }
                Some(it) if it["status"] == "False" || it["reason"] == "CallFailed" => {
                    Finding::failed(
                        format!("{kind} {name}: {}", it["message"].as_str().unwrap_or_default()),
                        format!("do as that says; more is in `{describe}`"),
                    )
                }
                _ => Finding::warning(
                    format!("{kind} {name} has not been looked up yet"),
                    format!("run this again, or see `{describe}`"),
                ),
            });
        }
    }
    Ok(findings)
}

fn ready(object: &DynamicObject) -> Option<&serde_json::Value> {
    object.data["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == READY)
}

/// Gives the coordinator time to look up what was applied a moment ago.
async fn list_once_settled(api: &Api<DynamicObject>) -> Result<Option<Vec<DynamicObject>>> {
    let start = Timestamp::now();
    let is_settling = |object: &DynamicObject| {
        let since = object.creation_timestamp().map_or(start, |it| it.0.min(start));
        ready(object).is_none_or(|it| it["status"] != "True")
            && Timestamp::now().duration_since(since) < LOOK_UP_TIME
    };
    loop {
        let objects = call_unless_gone(api.list(&ListParams::default())).await?.map(|it| it.items);
        if !objects.iter().flatten().any(is_settling) {
            return Ok(objects);
        }
        sleep(LOOK_EVERY).await;
    }
}

pub(super) async fn agents(client: &Client, file: &SnapshotFile) -> Result<Vec<Finding>> {
    let (snapshot, mut findings) = (&file.snapshot, Vec::new());
    for class in snapshot.classes.iter().filter(|it| it.labels.contains_key(labels::AGENT)) {
        let mut templates = snapshot.cluster.daemon_sets.iter().map(|it| &it.template);
        if !templates.any(|it| it.labels.contains_key(labels::AGENT_REVISION)) {
            findings.push(Finding::warning(format!("no DaemonSet brings the agent to the nodes of class {}, so only their machine image can", class.name), "install or upgrade the chart, or set agent.packages"));
        }
    }
    let pods = call(
        Api::<Pod>::all(client.clone()).list(&ListParams::default().labels(labels::AGENT_REVISION)),
    )
    .await?;
    let troubles: Vec<_> = pods.iter().filter_map(trouble).collect();
    if let Some(first) = troubles.first() {
        let fix = "push the image for both architectures, where the nodes' role or a pull secret of that namespace can read it; or `helm rollback` a version that does not start";
        findings.push(Finding::failed(
            format!("{} cannot bring the agent, such as {first}", counted(troubles.len(), "pod")),
            fix,
        ));
    }
    let cluster = ClusterState::new(snapshot);
    for upgrade in
        agent_upgrade::upgrades(&cluster, file.taken_at).iter().filter(|it| it.outdated > 0)
    {
        let left =
            format!("{} has {} to update", upgrade.daemon_set, counted(upgrade.outdated, "agent"));
        findings.push(match upgrade.waiting_for {
            Some(node) => Finding::warning(
                format!("{left}, and waits for that of {node} to come back healthy"),
                format!("if this lasts, `helm rollback`, or `drover replace {node}`"),
            ),
            None => Finding::passed(left),
        });
    }
    let expected = snapshot.claims.iter().filter(|it| {
        it.state().phase == Phase::Running
            && (it.spec.agent || it.spec.labels.contains_key(labels::AGENT))
    });
    let (connected, silent): (Vec<_>, Vec<_>) = expected.partition(|it| {
        it.state().instance_id.as_ref().is_some_and(|id| snapshot.agents.contains_key(id))
    });
    findings.push(match silent.first().and_then(|it| it.state().node_name.as_ref()) {
        Some(node) => Finding::warning(
            format!("{} not connected, such as that of {node}", counted(silent.len(), "agent")),
            "open the agents' port, or see the agent's log on that node",
        ),
        None => Finding::passed(format!(
            "{} connected, and none missing",
            counted(connected.len(), "agent")
        )),
    });
    Ok(findings)
}

/// A node is slow once a fifth of its time to start has passed.
pub(super) fn new_nodes(file: &SnapshotFile) -> Vec<Finding> {
    let usual = i64::from(file.snapshot.observer.start_timeout.as_secs()) / 5;
    let slow = file.snapshot.claims.iter().filter(|claim| {
        let launched = claim.state().conditions.true_since(LAUNCHED);
        matches!(claim.state().phase, Phase::Booting | Phase::Starting)
            && launched.is_some_and(|it| file.taken_at.duration_since(it).as_secs() >= usual)
    });
    let slow: Vec<_> = slow.collect();
    let Some(claim) = slow.first() else { return vec![Finding::passed("none is slow to start")] };
    let (name, state) = (claim.name(), claim.state());
    let why = state.waiting_on.as_ref().map(|it| format!(": {}", it.message)).unwrap_or_default();
    vec![Finding::warning(
        format!("{} slow to start, such as {name}{why}", counted(slow.len(), "node")),
        match state.console_output {
            Some(_) => format!(
                "read why: kubectl get nodeclaims.drover.dev {name} -o jsonpath='{{.status.consoleOutput}}'"
            ),
            None => format!("see `drover explain node {name}`"),
        },
    )]
}
