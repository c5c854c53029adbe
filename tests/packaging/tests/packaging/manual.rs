//! The manual's own code blocks, run in the sandbox with the real `aws`, `helm` and `kubectl`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use drover_api::labels::{AGENT, AGENT_REVISION, NODE_CLAIM, tags};
use drover_api::{NodeClaim, NodePool};
use drover_e2e::{Rig, deployment};
use drover_sandbox::{
    ALWAYS, CLUSTER, Mistake, NODE_ROLE, Process, REGION, Settings, drover_binary, third_party,
};
use serde_json::json;

use crate::coordinator_pod::lead;
use crate::{CHART, bare_cluster, command_in, helm, in_repository, kubectl, output, read};

/// The shell blocks of one section, which ends at the next heading.
fn blocks(page: &str, heading: &str) -> Result<Vec<String>> {
    let text = read(&format!("docs/{page}"))?;
    let (_, rest) = text
        .split_once(&format!("# {heading}\n"))
        .with_context(|| format!("{page} lacks {heading}"))?;
    let parts = rest.split("\n##").next().unwrap_or_default().split("```").skip(1).step_by(2);
    Ok(parts.filter_map(|it| it.strip_prefix("sh\n")).map(str::to_owned).collect())
}

/// Someone at a shell, in a folder with what `make push` leaves.
struct Reader(Rig);

impl Reader {
    async fn new() -> Result<Self> {
        let reader = Self(bare_cluster(Settings::default()).await?);
        let home = reader.0.cluster.folder();
        fs::create_dir(home.join("path"))?;
        for (name, program) in [
            ("aws", third_party("aws", "aws")?),
            ("helm", third_party("chart", "helm")?),
            ("kubectl", third_party("kubernetes", "kubectl")?),
            ("drover", drover_binary("drover")?),
        ] {
            let shim = home.join("path").join(name);
            fs::write(
                &shim,
                format!(
                    "#!/bin/sh\necho {name} >> ~/commands\nexec '{}' \"$@\"\n",
                    program.display()
                ),
            )?;
            fs::set_permissions(shim, fs::Permissions::from_mode(0o755))?;
        }
        fs::write(home.join("variables"), "")?;
        reader.run(&format!(
            "cd '{}'; helm package -d ~/dist helm/drover; cp cloudformation/drover.yaml ~/dist/drover.cloudformation.yaml",
            in_repository("packaging").display()
        ))?;
        Ok(reader)
    }

    /// Variables last from one block to the next.
    fn run(&self, block: &str) -> Result<String> {
        let mut shell = command_in(&self.0, "/bin/bash".as_ref())?;
        shell.env("PATH", format!("{}/path:/usr/bin:/bin", self.0.cluster.folder().display()));
        let script = format!("set -a; . ~/variables\n{block}\nexport -p > ~/variables");
        output(shell.env("AWS_DEFAULT_REGION", REGION).args(["-euo", "pipefail", "-c", &script]))
    }

    fn follow(&self, page: &str, heading: &str) -> Result<String> {
        let blocks = blocks(page, heading)?;
        ensure!(!blocks.is_empty(), "{heading} has no commands");
        self.run(&blocks.concat())
    }

    async fn install(&self) -> Result<Process> {
        let blocks = blocks("install.md", "2. Install")?;
        let (samples, commands) = blocks.split_first().context("it has no blocks")?;
        self.run(samples)?;
        let subnets = "aws ec2 describe-subnets --filters Name=tag:Name,Values=private* --query 'Subnets[].{id: SubnetId}'";
        self.run(&format!("CLUSTER={CLUSTER}; SUBNETS=$({subnets} | tr -d '\\n'); rm ~/commands"))?;
        self.run(&commands.concat())?;
        lead(&self.0, &drover_binary("drover-coordinator")?).await
    }

    fn assert_that_drover_is_gone(&self) -> Result<()> {
        let kinds = "crd,clusterrole,validatingadmissionpolicy,daemonset,deployment,service,secret,configmap,lease";
        let left = kubectl(&self.0, &format!("get {kinds} --all-namespaces -o name"))?;
        assert!(!left.contains("drover"), "{left}");
        assert!(self.0.own_instances().is_empty() && self.0.aws.launch_templates().is_empty());
        Ok(())
    }
}

#[tokio::test]
async fn the_installation_takes_five_commands_and_is_upgraded_and_removed() -> Result<()> {
    let reader = Reader::new().await?;
    let (_coordinator, sandbox) = (reader.install().await?, &reader.0);
    let report = reader.follow("install.md", "3. Add a pool")?;
    assert!(
        report.contains("may reach the coordinator on UDP") && !report.contains("WARNING"),
        "{report}"
    );
    assert_eq!(reader.run("cat ~/commands")?.lines().count(), 5);

    sandbox.aws.misconfigure(Mistake::AgentsPortClosed);
    let report = format!("{:#}", reader.run("drover doctor").unwrap_err());
    assert!(
        ["--protocol udp --port 7443", "--port 53", "1 check failed"]
            .iter()
            .all(|it| report.contains(it)),
        "{report}"
    );
    sandbox.aws.clear_faults();

    assert!(reader.follow("install.md", "4. Try it")?.contains("default"));
    assert!(!sandbox.aws.calls("CreateFleet").iter().all(|it| it.error.is_some()));
    reader.follow("upgrade.md", "Upgrade")?;

    sandbox
        .cluster
        .apply(
            &(deployment("web", 1, "1") + "      nodeSelector: {drover.dev/nodepool: default}\n"),
        )
        .await?;
    sandbox.wait_for_pods("app=web", 1).await?;
    assert!(reader.run("drover uninstall --remove-nodes").is_err());
    assert!(
        reader
            .run("drover uninstall --remove-nodes --dry-run")?
            .contains("Helm release drover/drover")
    );
    assert_eq!(sandbox.cluster.get::<NodePool>("default").await?.metadata.deletion_timestamp, None);
    reader.follow("upgrade.md", "Remove drover and its nodes")?;
    reader.assert_that_drover_is_gone()?;
    assert_eq!(sandbox.aws.live_instances().len(), 2);
    assert_eq!(sandbox.aws.instance_profiles(), [NODE_ROLE]);
    reader.0.finish()
}

/// Karpenter's objects and one node of its, with no controller. Returns that node.
async fn add_karpenter(sandbox: &Rig) -> Result<String> {
    for (group, kind, plural) in [
        ("karpenter.sh", "NodePool", "nodepools"),
        ("karpenter.sh", "NodeClaim", "nodeclaims"),
        ("karpenter.k8s.aws", "EC2NodeClass", "ec2nodeclasses"),
    ] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]});
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
        sandbox.cluster.apply(&crd.to_string()).await?;
    }
    let objects = read("examples/import/karpenter/v1.yaml")?
        .replace("${NODE_ROLE}", NODE_ROLE)
        .replace("${CLUSTER_NAME}", CLUSTER);
    let claim = "{apiVersion: karpenter.sh/v1, kind: NodeClaim, metadata: {name: general-a}}";
    let web = deployment("web", 1, "1") + "      nodeSelector: {team: shop}\n";
    sandbox
        .wait_for("Karpenter's kinds", async || sandbox.apply_all(&[&objects, claim, &web]).await)
        .await?;
    let node = sandbox.launch_standalone("m5.large").await?.node_name;
    kubectl(sandbox, &format!("label node {node} team=shop karpenter.sh/nodepool=general"))?;
    sandbox.wait_for_pods("app=web", 1).await?;
    Ok(node)
}

#[tokio::test]
async fn a_karpenter_cluster_is_moved_and_its_nodes_outlive_drover() -> Result<()> {
    let reader = Reader::new().await?;
    let sandbox = &reader.0;
    let old_node = add_karpenter(sandbox).await?;
    let steps = blocks("migrate-karpenter.md", "Steps")?;
    let [preview, import, stop, apply, replace, remove] = steps.as_slice() else {
        anyhow::bail!("the steps have changed")
    };
    reader.run(preview)?;
    let coordinator = reader.install().await?;
    reader.run(import)?;
    assert!(reader.run("drover doctor")?.contains("NodePool general can still launch"));
    reader.run(stop)?;
    assert!(!reader.run(apply)?.contains("WARNING"));
    reader.run(replace)?;
    // What Karpenter does for a deleted claim.
    assert_eq!(kubectl(sandbox, "get nodeclaims.karpenter.sh -o name")?, "");
    kubectl(sandbox, &format!("drain {old_node} --ignore-daemonsets"))?;
    sandbox.aws.terminate(&old_node)?;
    let instance = sandbox.instance_of(&sandbox.wait_for_pods("app=web", 1).await?[0])?;
    assert_eq!(instance.tags[tags::CLUSTER], CLUSTER);
    assert_eq!(
        sandbox.cluster.node(&instance.node_name).await?.metadata.labels.unwrap_or_default()[AGENT],
        "service"
    );
    reader.run(remove)?;

    let before = sandbox.wait_for_pods(AGENT_REVISION, 1).await?.remove(0).metadata.labels;
    // The upgrade replaces its pod, whose token then stops working.
    drop(coordinator);
    helm(
        sandbox,
        &format!("upgrade drover {CHART} --reset-then-reuse-values --set image.tag=next"),
    )?;
    let coordinator = lead(sandbox, &drover_binary("drover-coordinator")?).await?;
    let is_updated = async || {
        ensure!(
            sandbox.cluster.running_pods(AGENT_REVISION, 1).await?[0].metadata.labels != before,
            "it is the old pod"
        );
        Ok(())
    };
    sandbox.wait_for("the agent to be updated", is_updated).await?;
    assert!(!sandbox.cluster.list::<NodeClaim>().await?.iter().any(NodeClaim::is_leaving));

    sandbox.aws.fail_calls("DeleteTags", "UnauthorizedOperation", ALWAYS);
    let refusal = format!("{:#}", reader.run("drover uninstall --keep-nodes --yes").unwrap_err());
    assert!(refusal.contains("ec2:DeleteTags"), "{refusal}");
    assert_eq!(sandbox.cluster.list::<NodeClaim>().await?.len(), 1);
    sandbox.aws.clear_faults();
    // It exits when the request is withdrawn, and its kubelet would start it again.
    drop(coordinator);
    let _coordinator = lead(sandbox, &drover_binary("drover-coordinator")?).await?;

    // A pod that never ends, as on a node whose kubelet is down.
    let agent = sandbox.wait_for_pods(AGENT_REVISION, 1).await?.remove(0).metadata.name;
    let agent = agent.context("the pod has no name")?;
    let hold = r#"{"metadata":{"finalizers":["example.com/held"]}}"#;
    kubectl(sandbox, &format!("patch pod {agent} --namespace=kube-system --patch={hold}"))?;
    reader.follow("upgrade.md", "Remove drover and keep its nodes")?;
    reader.assert_that_drover_is_gone()?;
    let node = sandbox.cluster.node(&instance.node_name).await?.metadata;
    assert_eq!(
        (node.finalizers, node.owner_references, node.deletion_timestamp),
        (None, None, None)
    );
    assert!(!node.labels.unwrap_or_default().contains_key(NODE_CLAIM));
    assert!(sandbox.aws.instance(&instance.id)?.is_live());
    assert!(
        sandbox.aws.instance_profiles().contains(&instance.instance_profile.unwrap_or_default())
    );
    sandbox.cluster.running_pods("app=web", 1).await?;
    reader.0.finish()
}
