//! Reaching the instances' agents and hardware. A node's name serves wherever an id does.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use drover_machine::{GpuFault, Machine};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::Sandbox;
use crate::aws::{CLUSTER, Instance, Launch, instance_type};
use crate::cluster::SERVICE_CIDR;
use crate::process::read_log;
use crate::{AddOn, GpuDefect, has_condition};

impl Sandbox {
    /// Launches a member of the Auto Scaling group, whose agent knows of no coordinator, and waits
    /// until its Node takes pods and its agent has been started.
    pub async fn launch_standalone(&self, instance_type: &str) -> Result<Instance> {
        let user_data = self.standalone_user_data();
        let launch = Launch {
            instance_type: instance_type.into(),
            user_data,
            in_group: true,
            ..Launch::default()
        };
        let Instance { id, node_name, .. } = self.aws.launch(&launch)?;
        self.wait_for(&format!("{node_name} to join"), async || {
            let node = self.cluster.node(&node_name).await?;
            has_condition(&node, "Ready", "True")?;
            let taints = node.spec.and_then(|it| it.taints).unwrap_or_default();
            ensure!(taints.is_empty(), "it has the taints {taints:?}");
            ensure!(
                !self.settings.agents || self.nodes.agent_pid(&id).is_some(),
                "its agent has not started"
            );
            self.aws.instance(&id)
        })
        .await
    }

    /// User data with which an instance joins the cluster untainted and runs a standalone agent.
    pub fn standalone_user_data(&self) -> String {
        let node_config = json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": {"cluster": {
            "name": CLUSTER,
            "apiServerEndpoint": self.cluster.authority.server_url(),
            "certificateAuthority": BASE64_STANDARD.encode(self.cluster.authority.pem()),
            "cidr": SERVICE_CIDR,
        }}});
        let mut agent = format!("cluster = \"{CLUSTER}\"\n");
        if self.settings.queue {
            agent += &format!("[queue]\nurl = \"{}\"\n", self.aws.queue_url());
        }
        let cloud_config =
            json!({"write_files": [{"path": "/etc/drover/agent.toml", "content": agent}]});
        format!(
            "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=PART\n\n\
             --PART\nContent-Type: application/node.eks.aws\n\n{node_config}\n\
             --PART\nContent-Type: text/cloud-config\n\n#cloud-config\n{cloud_config}\n\
             --PART--\n"
        )
    }

    /// All that a virtual machine needs to run the instance's user data and agent itself.
    pub async fn machine_settings(&self, id: &str) -> Result<serde_json::Value> {
        ensure!(!self.settings.agents, "this sandbox starts the agents itself; use --no-agents");
        let instance = self.aws.instance(id)?;
        Ok(json!({
            "instanceId": instance.id,
            "nodeName": instance.node_name,
            "userData": instance.user_data,
            "kubeconfig": self.cluster.node_kubeconfig(&instance.node_name)?,
            "metadataUrl": self.nodes.install_agent(&instance.id).await?,
            "awsUrl": self.aws.url(),
            "agentAddress": self.agent_address(),
        }))
    }

    /// Makes an add-on take about this long on every node that lacks it, or with `None` for ever.
    pub fn delay_add_on(&self, add_on: AddOn, delay: Option<Duration>) {
        self.nodes.delays.set(add_on, delay);
    }

    /// Gives every add-on its usual time again.
    pub fn restore_add_ons(&self) {
        self.nodes.delays.reset();
    }

    /// The instance that a pod is bound to.
    pub fn instance_of(&self, pod: &Pod) -> Result<Instance> {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        self.aws.instance(node.context("the pod is not bound to a node")?)
    }

    /// Sends the instance's agent SIGKILL. It stays down until it is started or the instance reboots.
    pub fn kill_agent(&self, id: &str) -> Result<()> {
        self.nodes.kill_agent(&self.aws.instance(id)?.id)
    }

    /// Starts the instance's agent, killing one that runs.
    pub fn start_agent(&self, id: &str) -> Result<()> {
        self.nodes.start_agent(&self.aws.instance(id)?.id)
    }

    pub fn agent_pid(&self, id: &str) -> Result<u32> {
        self.nodes
            .agent_pid(&self.aws.instance(id)?.id)
            .with_context(|| format!("{id} runs no agent"))
    }

    /// All that the instance's agent has logged, over every restart.
    pub fn agent_log(&self, id: &str) -> Result<String> {
        Ok(read_log(&self.nodes.agent_log(&self.aws.instance(id)?.id)))
    }

    /// The folder that the instance's agent takes for `/`.
    pub fn host_root(&self, id: &str) -> Result<PathBuf> {
        let root = self.nodes.host_root(&self.aws.instance(id)?.id);
        ensure!(root.exists(), "{id} has not booted with an agent");
        Ok(root)
    }

    /// The instance's hardware and kernel log, for breaking them.
    pub fn machine(&self, id: &str) -> Result<Machine> {
        self.host_root(id).map(Machine::open)
    }

    /// Breaks the instance's first NVIDIA GPU.
    pub fn fail_gpu(&self, id: &str, fault: GpuFault) -> Result<()> {
        let instance = self.aws.instance(id)?;
        let gpu = instance_type(&instance.instance_type).and_then(|kind| kind.gpu.as_ref());
        ensure!(
            gpu.is_some_and(|gpu| gpu.manufacturer == "nvidia"),
            "{instance:?} has no NVIDIA GPU"
        );
        Ok(self.machine(id)?.fail_gpu(0, fault)?)
    }

    /// Gives the defect to the next instance with NVIDIA GPUs that boots for the first time.
    pub fn break_next_gpu_instance(&self, defect: GpuDefect) {
        self.nodes.queue_gpu_defect(defect);
    }
}
