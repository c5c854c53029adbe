//! The coordinator's writes to pods, under the real scheduler, ReplicaSet controller and admission.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use drover_api::labels;
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::Settings;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

const REFUSE_POD_UPDATES: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: frozen-pods}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
  validations: [{expression: "false", message: pods are frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: frozen-pods}
spec: {policyName: frozen-pods, validationActions: [Deny]}
"#;

/// Four nodes hold these only if each gets one large pod and two small ones.
async fn apply_tight_fit(sandbox: &Rig) -> Result<()> {
    let (small, large) = (deployment("small", 8, "450m"), deployment("large", 4, "1"));
    sandbox.apply_all(&[&small, &large]).await?;
    let exist = async || {
        let pods = sandbox.cluster.list::<Pod>().await?;
        ensure!(pods.iter().filter(|it| it.labels().contains_key("app")).count() >= 12);
        Ok(())
    };
    sandbox.wait_for("the pods to exist", exist).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false)]).await
}

async fn pods(sandbox: &Rig, small: usize, large: usize) -> Result<Vec<Pod>> {
    let small = sandbox.wait_for_pods("app=small", small).await?;
    Ok([small, sandbox.wait_for_pods("app=large", large).await?].concat())
}

/// As the coordinator. An error holds the API server's message.
fn patch(sandbox: &Rig, pod: &str, patch: &Value) -> Result<()> {
    let mut kubectl = sandbox.cluster.kubectl()?;
    kubectl.env("KUBECONFIG", sandbox.coordinator_kubeconfig());
    let kind = if patch.is_array() { "--type=json" } else { "--type=strategic" };
    kubectl.args(["-n", "default", "patch", "pod", pod, kind, "-p", &patch.to_string()]);
    let output = kubectl.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

#[tokio::test]
async fn pods_land_where_they_were_planned_and_a_scale_down_empties_whole_nodes() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    apply_tight_fit(&sandbox).await?;
    for pod in pods(&sandbox, 8, 4).await? {
        let spec = pod.spec.context("no spec")?;
        let node = spec.node_name.context("no node")?;
        let node = sandbox.cluster.get::<Node>(&node).await?;
        let tolerations = spec.tolerations.unwrap_or_default().into_iter();
        let mut own = tolerations.filter(|it| it.key.as_deref() == Some(labels::RESERVED_TAINT));
        assert!(own.any(|it| it.value.as_ref() == node.labels().get(labels::NODE_CLAIM)));
    }
    sandbox.wait_until_settled(4).await?;
    assert_eq!(sandbox.aws.instances().len(), 4);

    // Costs that were written while some nodes were still closed are put right by the next ranking.
    let are_ranked_alike = async || {
        let all = pods(&sandbox, 8, 4).await?;
        let kept = |pods: &[Pod]| {
            let cost = |it: &Pod| it.annotations().get(labels::DELETION_COST)?.parse::<i32>().ok();
            let ranked = pods.iter().map(|it| Some((cost(it)?, it.spec.clone()?.node_name)));
            let ranked = ranked.collect::<Option<BTreeSet<_>>>().context("a pod has no cost")?;
            anyhow::Ok(
                ranked.into_iter().skip(pods.len() / 2).map(|it| it.1).collect::<BTreeSet<_>>(),
            )
        };
        ensure!(kept(&all[..8])? == kept(&all[8..])?);
        Ok(())
    };
    sandbox.wait_for("both workloads to be ranked alike", are_ranked_alike).await?;
    sandbox.cluster.scale("small", 4).await?;
    sandbox.cluster.scale("large", 2).await?;
    sandbox.wait_until_settled(2).await?;
    assert!(!sandbox.coordinator_log().contains("evicted"));
    sandbox.finish()
}

#[tokio::test]
async fn every_pod_runs_where_a_policy_refuses_the_tolerations() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.cluster.apply(REFUSE_POD_UPDATES).await?;
    sandbox.cluster.apply(&deployment("probe", 1, "1000")).await?;
    let is_frozen = async || {
        let pods = sandbox.cluster.list::<Pod>().await?;
        let probe = pods.iter().find(|it| it.name_any().starts_with("probe")).context("no pod")?;
        let refusal = patch(&sandbox, &probe.name_any(), &json!({})).err().context("it passed")?;
        ensure!(refusal.to_string().contains("pods are frozen"), "{refusal}");
        Ok(())
    };
    sandbox.wait_for("the policy to take effect", is_frozen).await?;
    apply_tight_fit(&sandbox).await?;
    pods(&sandbox, 8, 4).await?;
    let log = sandbox.coordinator_log();
    assert!(log.contains("the node opens to all pods at once") && log.contains("pods are frozen"));
    sandbox.finish()
}

#[tokio::test]
async fn the_coordinator_may_change_nothing_else_of_a_pod() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.cluster.apply(&deployment("web", 1, "1")).await?;
    let name = async || {
        let names = sandbox.cluster.list::<Pod>().await?.into_iter().map(|it| it.name_any());
        names.into_iter().find(|it| it.starts_with("web")).context("no pod")
    };
    let pod = sandbox.wait_for("the pod", name).await?;
    let tolerate =
        |toleration| json!([{"op": "add", "path": "/spec/tolerations/-", "value": toleration}]);
    let annotate = |annotations| json!({"metadata": {"annotations": annotations}});
    let cost = |cost: &str| {
        annotate(json!({labels::DELETION_COST: cost, labels::OWN_DELETION_COST: cost}))
    };
    let is_refused = |change: &Value| {
        let refusal =
            patch(&sandbox, &pod, change).err().with_context(|| format!("{change} passed"))?;
        ensure!(refusal.to_string().contains("drover-coordinator may"), "{refusal}");
        Ok(())
    };
    let label = || json!({"metadata": {"labels": {labels::LEADER: jiff::Timestamp::now().as_nanosecond().to_string()}}});
    sandbox.wait_for("the policy to take effect", async || is_refused(&label())).await?;
    for change in [
        json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}]),
        json!({"spec": {"activeDeadlineSeconds": 1}}),
        json!({"metadata": {"labels": {"app": null}}}),
        json!({"metadata": {"finalizers": ["example.com/held"]}}),
        json!([{"op": "remove", "path": "/metadata/ownerReferences"}]),
        json!([{"op": "replace", "path": "/spec/tolerations/0/tolerationSeconds", "value": 1}]),
        annotate(json!({labels::DO_NOT_DISRUPT: "true"})),
        tolerate(json!({"operator": "Exists"})),
    ] {
        is_refused(&change)?;
    }
    let reserved = json!({"key": labels::RESERVED_TAINT, "value": "a", "effect": "NoSchedule"});
    for change in [tolerate(reserved), cost("5"), cost("6")] {
        patch(&sandbox, &pod, &change)?;
    }
    let mut kubectl = sandbox.cluster.kubectl()?;
    let own = format!("{}=-1", labels::DELETION_COST);
    ensure!(
        kubectl.args(["annotate", "--overwrite", "pod", &pod, &own]).output()?.status.success()
    );
    is_refused(&cost("7"))?;
    patch(
        &sandbox,
        &pod,
        &tolerate(json!({"key": labels::RESERVED_TAINT, "value": "b", "effect": "NoSchedule"})),
    )?;
    sandbox.finish()
}
