//! Two coordinators, and a change of the agents' CA.

use anyhow::{Context, Result, ensure};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{Process, Settings, free_port, http_client};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

struct Replica {
    process: Process,
    address: String,
}

impl Replica {
    fn start(sandbox: &Rig, name: &str, as_admin: bool) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut command = sandbox.coordinator_command(&address)?;
        if as_admin {
            command.env("KUBECONFIG", sandbox.cluster.kubeconfig());
        }
        Ok(Self {
            process: Process::spawn(&mut command, &sandbox.logs().join(format!("{name}.log")))?,
            address,
        })
    }

    async fn wait_for(&self, sandbox: &Rig, route: &str, line: &str) -> Result<()> {
        wait_for_line(sandbox, &format!("http://{}{route}", self.address), line).await
    }
}

async fn wait_for_line(sandbox: &Rig, url: &str, line: &str) -> Result<()> {
    let says_so = async || {
        let text = http_client()?.get(url).send().await?.error_for_status()?.text().await?;
        ensure!(text.lines().any(|it| it == line), "it says {text}");
        Ok(())
    };
    sandbox.wait_for(&format!("{url} to say {line}"), says_so).await
}

async fn leader_and_standby(standby_is_admin: bool) -> Result<(Rig, Replica, Replica)> {
    let sandbox = drover_e2e::start(Settings { coordinator: false, ..Settings::default() }).await?;
    let leader = Replica::start(&sandbox, "first", false)?;
    leader.wait_for(&sandbox, "/readyz", "leading").await?;
    let standby = Replica::start(&sandbox, "second", standby_is_admin)?;
    standby.wait_for(&sandbox, "/readyz", "standing by").await?;
    Ok((sandbox, leader, standby))
}

async fn lease(sandbox: &Rig) -> Result<LeaseSpec> {
    let leases = Api::<Lease>::namespaced(sandbox.cluster.client(), "drover");
    leases.get("drover-coordinator").await?.spec.context("the Lease is empty")
}

#[tokio::test]
async fn a_leader_killed_in_a_scale_up_is_followed_within_20_s_and_nothing_is_launched_twice()
-> Result<()> {
    let (sandbox, leader, standby) = leader_and_standby(false).await?;
    sandbox.apply_all(&[&deployment("web", 1, "1"), NODE_CLASS, &pool("default", false)]).await?;
    sandbox.wait_until_settled(1).await?;

    // The worst moment: EC2 has launched, and the leader has not heard so.
    sandbox.aws.hold_fleet_replies();
    sandbox.cluster.scale("web", 4).await?;
    let launched = async || (sandbox.own_instances().len() > 1).then_some(()).context("it has not");
    sandbox.wait_for("EC2 to launch", launched).await?;
    drop(leader);
    let killed = jiff::Timestamp::now();
    sandbox.aws.clear_faults();

    standby.wait_for(&sandbox, "/readyz", "leading").await?;
    let gap =
        lease(&sandbox).await?.acquire_time.context("it has no time")?.0.duration_since(killed);
    eprintln!(
        "the Lease changed hands after {gap:#}, and the standby was at work after {:#}",
        killed.duration_until(jiff::Timestamp::now())
    );
    assert!(gap.as_secs() < 20, "{gap:#}");
    sandbox.wait_for_pods("app=web", 4).await?;
    sandbox.wait_until_settled(4).await?;
    standby.wait_for(&sandbox, "/metrics", r#"drover_agents{state="healthy"} 4"#).await?;
    assert_eq!(sandbox.aws.instances().len(), 4, "counting those that have been terminated");
    sandbox.finish()
}

#[tokio::test]
async fn a_leader_that_cannot_renew_has_ended_before_the_next_begins() -> Result<()> {
    let (sandbox, mut leader, standby) = leader_and_standby(true).await?;
    let binding = "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: drover-coordinator, namespace: drover}}";
    sandbox.cluster.delete(binding).await?;
    standby.wait_for(&sandbox, "/metrics", "drover_leader 1").await?;
    assert_eq!(leader.process.exit_status().and_then(|status| status.code()), Some(1));
    standby.wait_for(&sandbox, "/readyz", "leading").await?;
    sandbox.finish()
}

#[tokio::test]
async fn after_the_ca_is_rotated_old_and_new_nodes_both_connect() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[&deployment("web", 1, "1"), NODE_CLASS, &pool("default", false)]).await?;
    let old = sandbox.wait_until_settled(1).await?.remove(0);
    let secrets = Api::<Secret>::namespaced(sandbox.cluster.client(), "drover");
    let key = async || {
        secrets.get("drover-ca").await?.data.unwrap_or_default().remove("tls.key").context("no key")
    };
    let old_key = key().await?;

    let mut rotate = sandbox.command("drover-coordinator")?;
    let rotated =
        rotate.env("KUBECONFIG", sandbox.coordinator_kubeconfig()).arg("rotate-ca").output()?;
    assert!(rotated.status.success(), "{rotated:?}");
    assert_ne!(key().await?, old_key);
    sandbox.start_coordinator().await?;
    sandbox.cluster.scale("web", 2).await?;
    let new = sandbox
        .wait_until_settled(2)
        .await?
        .into_iter()
        .find(|it| it.id != old.id)
        .context("no new node")?;

    let metrics = format!("{}/metrics", sandbox.coordinator_url());
    wait_for_line(&sandbox, &metrics, r#"drover_agents{state="healthy"} 2"#).await?;
    let trusted = |id| {
        anyhow::Ok(std::fs::read_to_string(sandbox.host_root(id)?.join("etc/drover/agent.toml"))?)
    };
    assert_ne!(trusted(&old.id)?, trusted(&new.id)?);
    assert_eq!(sandbox.aws.instances().len(), 2);
    sandbox.finish()
}
