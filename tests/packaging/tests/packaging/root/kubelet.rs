//! A real kubelet and containerd: real processes are drained, and the image runs from the charts.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_api::NodeClaim;
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{
    CLUSTER, Imds, Instance, Process, REGION, Settings, Via, drover_binary, has_condition,
    isolated_command, third_party,
};
use serde_json::{Value, json};

use super::{VERSION, package};
use crate::{CHART, as_before_installing, helm, in_repository, kubectl};

const NODE: &str = "real";

/// A sandbox with one more Node, whose kubelet is real.
struct RealNode {
    // First, so that it stops before the sandbox's folder is removed.
    _kubelet: Process,
    imds: Imds,
    instance: Instance,
    sandbox: Rig,
}

impl RealNode {
    async fn start(has_image: bool) -> Result<Self> {
        package("SHA256SUMS", "")?;
        let settings = Settings { coordinator: false, agents: false, ..Settings::default() };
        let sandbox = drover_e2e::start(settings).await?;
        let instance = sandbox.launch_standalone("m5.large").await?;
        kubectl(&sandbox, &format!("cordon {}", instance.node_name))?;
        Self::join(sandbox, instance, NODE, has_image).await
    }

    async fn join(sandbox: Rig, instance: Instance, name: &str, has_image: bool) -> Result<Self> {
        let archive = has_image.then_some(package("drover-", ".image.tar")?);
        let folder = sandbox.cluster.folder().join(NODE);
        fs::create_dir_all(folder.join("notes"))?;
        fs::write(folder.join("kubeconfig"), sandbox.cluster.node_kubeconfig(name)?)?;
        let mut command = isolated_command(&in_repository("tests/packaging/node.sh"), &folder);
        command
            .arg(third_party("kubernetes", "kubelet")?)
            .args([name, &format!("aws:///{}/{}", instance.zone, instance.id)]);
        let mut kubelet =
            Process::spawn(command.args(archive), &sandbox.logs().join("kubelet.log"))?;
        let ready = async || {
            kubelet.ensure_running()?;
            has_condition(&sandbox.cluster.node(name).await?, "Ready", "True")
        };
        sandbox.wait_for("the real node to be Ready", ready).await?;
        Ok(Self {
            _kubelet: kubelet,
            imds: sandbox.aws.serve_imds(&instance.id).await?,
            instance,
            sandbox,
        })
    }

    /// Starts a process that notes each thing that befalls it, and gives the node a spot notice.
    async fn check_that_a_notice_ends_a_process_gracefully(&self) -> Result<()> {
        let sandbox = &self.sandbox;
        let notes = sandbox.cluster.folder().join(NODE).join("notes");
        let script = "trap 'echo SIGTERM >> /notes/log; sleep 2; echo finished >> /notes/log; exit' TERM; echo started > /notes/log; sleep 3600 & wait";
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "worker", "labels": {"app": "worker"}}, "spec": {
            "nodeName": NODE,
            "hostNetwork": true,
            "containers": [{"name": "main", "image": "localhost/busybox:1", "imagePullPolicy": "Never", "command": ["sh", "-c", script],
                "volumeMounts": [{"name": "notes", "mountPath": "/notes"}]}],
            "volumes": [{"name": "notes", "hostPath": {"path": notes}}],
        }});
        sandbox.cluster.apply(&pod.to_string()).await?;
        sandbox.wait_for_pods("app=worker", 1).await?;
        sandbox
            .wait_for("the process to start", async || Ok(fs::metadata(notes.join("log"))?))
            .await?;

        sandbox.aws.spot_notice(&self.instance.id, Via::Imds, Duration::from_secs(600))?;
        let gone = async || {
            ensure!(sandbox.cluster.pods("app=worker").await?.is_empty(), "it is still there");
            Ok(())
        };
        sandbox.wait_for("the pod to be drained", gone).await?;
        assert_eq!(fs::read_to_string(notes.join("log"))?, "started\nSIGTERM\nfinished\n");
        assert_eq!(
            kubectl(sandbox, &format!("get node {NODE} -o jsonpath={{.spec.unschedulable}}"))?,
            "true"
        );
        Ok(())
    }

    /// With no kube-proxy, pods are given the API server's address.
    fn environment(&self, variables: &[(&str, &str)]) -> Result<Value> {
        let server =
            kubectl(&self.sandbox, "config view -o jsonpath={.clusters[0].cluster.server}")?;
        let (_, port) = server.rsplit_once(':').context("the server has no port")?;
        let reach = [
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
            ("KUBERNETES_SERVICE_PORT", port),
            ("AWS_ENDPOINT_URL", self.sandbox.aws.url()),
        ];
        let all = reach.iter().chain(variables);
        Ok(all.map(|(name, value)| json!({"name": name, "value": value})).collect())
    }

    /// Installs a packaged chart.
    fn install(&self, chart: &str, mut values: Value, variables: &[(&str, &str)]) -> Result<()> {
        values["extraEnv"] = self.environment(variables)?;
        values["image"] = json!({"repository": "localhost/drover", "pullPolicy": "Never"});
        values["nodeSelector"] = json!({"kubernetes.io/hostname": NODE});
        let file = self.sandbox.cluster.folder().join("values.json");
        fs::write(&file, values.to_string())?;
        let archive = package(&format!("{chart}-{VERSION}"), ".tgz")?;
        helm(
            &self.sandbox,
            &format!("install {chart} {} --values {}", archive.display(), file.display()),
        )
        .map(drop)
    }

    fn finish(self) -> Result<()> {
        drop(self._kubelet);
        self.sandbox.finish()
    }
}

#[tokio::test]
#[ignore = "needs make test-root"]
async fn a_real_process_gets_sigterm_from_the_drain_of_an_agent_with_the_kubelets_identity()
-> Result<()> {
    let node = RealNode::start(false).await?;
    let folder = node.sandbox.cluster.folder().join(NODE);
    fs::write(
        folder.join("agent.toml"),
        format!("[kubernetes]\nkubeconfig = \"/kubeconfig\"\nnode_name = \"{NODE}\"\n"),
    )?;
    let mut command = isolated_command(&drover_binary("drover-agent")?, &folder);
    command.args(["run", "--config", "agent.toml", "--host-root", "."]);
    command
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", node.imds.url())
        .env_remove("AWS_EC2_METADATA_DISABLED");
    let agent = Process::spawn(&mut command, &node.sandbox.logs().join("agent.log"))?;
    node.check_that_a_notice_ends_a_process_gracefully().await?;
    drop(agent);
    node.finish()
}

#[tokio::test]
#[ignore = "needs make test-root"]
async fn the_image_does_its_work_from_both_packaged_charts() -> Result<()> {
    let node = RealNode::start(true).await?;
    let sandbox = &node.sandbox;
    as_before_installing(sandbox)?;
    let (key, secret) = (sandbox.aws.access_key(), sandbox.aws.secret_key());
    let values = json!({"clusterName": CLUSTER, "region": REGION, "replicas": 0});
    node.install(
        "drover",
        values,
        &[("AWS_ACCESS_KEY_ID", &key), ("AWS_SECRET_ACCESS_KEY", &secret)],
    )?;
    // This node has no pod network.
    kubectl(
        sandbox,
        r#"patch deployment drover-coordinator -p {"spec":{"replicas":1,"template":{"spec":{"hostNetwork":true}}}}"#,
    )?;
    check_the_dashboard_through_a_change_of_leader(sandbox).await?;

    node.install(
        "drover-agent",
        json!({}),
        &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", node.imds.url())],
    )?;
    let agent = sandbox.wait_for_pods("app.kubernetes.io/name=drover-agent", 1).await?.remove(0);
    let healthy = async || {
        Ok(drover_sandbox::http_client()?
            .get("http://127.0.0.1:9093/healthz")
            .send()
            .await?
            .error_for_status()?)
    };
    sandbox.wait_for("the agent's liveness probe to pass", healthy).await?;

    let bound = format!(
        "--bound-object-kind=Pod --bound-object-name={}",
        agent.metadata.name.unwrap_or_default()
    );
    let token = kubectl(sandbox, &format!("create token drover-agent {bound}"))?;
    kubectl(sandbox, &format!("config set-credentials agent --token={token}"))?;
    let confined = async || {
        let other = kubectl(
            sandbox,
            &format!("--user=agent label --dry-run=server node {} a=b", node.instance.node_name),
        );
        ensure!(format!("{other:?}").contains("only its own node"), "{other:?}");
        Ok(())
    };
    sandbox.wait_for("the agent to be refused another node", confined).await?;

    node.check_that_a_notice_ends_a_process_gracefully().await?;
    node.finish()
}

/// Only the container form runs here: the other would install itself on this machine.
#[tokio::test]
#[ignore = "needs make test-root"]
async fn a_bottlerocket_node_gets_its_agent_from_the_image_and_its_settings_from_user_data()
-> Result<()> {
    package("SHA256SUMS", "")?;
    let sandbox = drover_e2e::start(Settings { agents: false, ..Settings::default() }).await?;
    // The real kubelet joins in place of the sandbox's.
    sandbox.aws.break_image("*");
    let class = NODE_CLASS.replace("al2023", "bottlerocket");
    sandbox.apply_all(&[&class, &pool("default", false), &deployment("web", 1, "1")]).await?;
    let launched = async || sandbox.own_instances().pop().context("there is none");
    let instance = sandbox.wait_for("an instance", launched).await?;
    let name = instance.node_name.clone();
    let node = RealNode::join(sandbox, instance, &name, true).await?;

    let (sandbox, imds) = (&node.sandbox, [("AWS_EC2_METADATA_SERVICE_ENDPOINT", node.imds.url())]);
    let values = "clusterName=c,image.repository=localhost/drover,image.pullPolicy=Never";
    let parts = "-s templates/agents.yaml -s templates/agent-rbac.yaml";
    let objects = helm(
        sandbox,
        &format!(
            "template {CHART} {parts} --set {values} --set-json nodeAgent.extraEnv={}",
            node.environment(&imds)?
        ),
    )?;
    assert!(
        sandbox
            .cluster
            .list::<NodeClaim>()
            .await?
            .iter()
            .all(|it| it.spec.labels["drover.dev/agent"] == "container")
    );
    sandbox.cluster.apply(&objects).await?;
    let is_connected = async || {
        let report = sandbox.drover(&["explain", "node", &name]).await?;
        let snapshot: Value = serde_json::from_str(&sandbox.drover(&["snapshot"]).await?)?;
        ensure!(snapshot["snapshot"]["agents"][&node.instance.id]["checked"] == true, "{report}");
        Ok(())
    };
    sandbox.wait_for("the agent to report on the hardware", is_connected).await?;
    node.finish()
}

/// The port is forwarded by the real kubectl, API server and kubelet.
async fn check_the_dashboard_through_a_change_of_leader(sandbox: &Rig) -> Result<()> {
    let first = sandbox.wait_for_pods("drover.dev/leader=true", 1).await?.remove(0);
    let first = first.metadata.name.unwrap_or_default();
    let (port, kubectl_path) =
        (drover_sandbox::free_port()?, third_party("kubernetes", "kubectl")?);
    let mut command = sandbox.command("drover")?;
    command.env("PATH", kubectl_path.with_file_name("")).args([
        "dashboard",
        "--port",
        &port.to_string(),
    ]);
    let _dashboard = Process::spawn(&mut command, &sandbox.logs().join("dashboard.log"))?;
    let get = async |route: &str| {
        let request =
            drover_sandbox::http_client()?.get(format!("http://127.0.0.1:{port}/api/v1/{route}"));
        anyhow::Ok(request.send().await?.error_for_status()?.json::<Value>().await?)
    };
    let before =
        sandbox.wait_for("the page to be forwarded", async || get("overview").await).await?;
    kubectl(sandbox, &format!("delete pod {first} --wait=false"))?;
    let has_followed = async || {
        ensure!(get("identity").await? != first, "the first still answers");
        get("overview").await
    };
    let after = sandbox.wait_for("the page to follow the new leader", has_followed).await?;
    assert_eq!(after["costs"][0], before["costs"][0], "the history was lost");
    Ok(())
}
