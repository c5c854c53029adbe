//! Mistakes name their cause, and cost nothing but themselves.

use anyhow::{Context, Result, ensure};
use drover_api::{EC2NodeClass, NodePool};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_protocol::transport::{SERVER_NAME, client_config};
use drover_protocol::{AgentRequest, CoordinatorReply, ask};
use drover_sandbox::{PATIENCE, Settings, has_condition};
use tokio::time::timeout;

#[tokio::test]
async fn bad_manifests_selectors_and_pods_say_why_and_hold_up_nothing_else() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let misspelt = pool("default", false).replace("requirements:", "requirments:");
    let refusal = format!("{:#}", sandbox.cluster.apply(&misspelt).await.unwrap_err());
    assert!(refusal.contains("requirments"), "{refusal}");
    for (manifest, causes) in [
        (&*misspelt, &["pool.yaml:10", "requirments", "requirements"][..]),
        ("kind: [Pod\n", &["pool.yaml:"]),
    ] {
        std::fs::write(sandbox.cluster.folder().join("pool.yaml"), manifest)?;
        let output = sandbox.command("drover")?.args(["plan", "-f", "pool.yaml"]).output()?;
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && causes.iter().all(|cause| message.contains(cause)),
            "{message}"
        );
    }

    let lost_class = NODE_CLASS
        .replacen("discovery: sandbox", "discovery: sandbx", 1)
        .replace("name: default", "name: lost");
    let lost_pool = pool("lost", false).replace("name: default", "name: lost") + "  weight: 100\n";
    let classless_pool = pool("classless", false).replace("name: default", "name: absent");
    let (giant, web) = (deployment("giant", 1, "999"), deployment("web", 1, "1"));
    sandbox
        .apply_all(&[
            &lost_class,
            &lost_pool,
            &classless_pool,
            NODE_CLASS,
            &pool("default", false),
            &giant,
            &web,
        ])
        .await?;
    sandbox.wait_for_pods("app=web", 1).await?;

    let unready_class = async || {
        has_condition(&sandbox.cluster.get::<EC2NodeClass>("lost").await?, "Ready", "False")
    };
    let message = sandbox.wait_for("the class to be unready", unready_class).await?;
    assert!(message.contains("subnetSelectorTerms") && message.contains("sandbx"), "{message}");
    for (pool, cause) in [("lost", "sandbx"), ("classless", "no EC2NodeClass absent")] {
        let unready_pool = async || {
            let message =
                has_condition(&sandbox.cluster.get::<NodePool>(pool).await?, "Ready", "False")?;
            ensure!(message.contains(cause), "{message}");
            Ok(())
        };
        sandbox.wait_for(&format!("the pool {pool} to name its fault"), unready_pool).await?;
    }
    let explained = async || {
        let events = sandbox.cluster.events("giant").await?;
        ensure!(
            events.iter().any(|it| it.starts_with("NoNodePossible") && it.contains("cpu")),
            "{events:?}"
        );
        Ok(())
    };
    sandbox.wait_for("an Event that says why the giant fits nowhere", explained).await?;

    // The longest name there is, with a dot just where an Event's name is cut.
    let name = [56, 196].map(|length| "a".repeat(length)).join(".");
    let container = "{name: main, image: example.invalid/app, resources: {requests: {cpu: '999'}}}";
    let pod = format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{containers: [{container}]}}}}"
    );
    sandbox.cluster.apply(&pod).await?;
    let told = async || {
        let events = sandbox.cluster.events(&name).await?;
        ensure!(events.iter().any(|it| it.starts_with("NoNodePossible")), "{events:?}");
        Ok(())
    };
    sandbox.wait_for("an Event about a pod with a long name", told).await?;
    assert_eq!(sandbox.aws.instances().len(), 1);
    sandbox.finish()
}

/// Connects to this sandbox's coordinator as a peer that has not enrolled.
async fn stranger(sandbox: &Rig, ca: &str) -> Result<quinn::Connection> {
    let endpoint = quinn::Endpoint::client("127.0.0.1:0".parse()?)?;
    Ok(endpoint
        .connect_with(client_config(ca, None)?, sandbox.agent_address().parse()?, SERVER_NAME)?
        .await?)
}

#[tokio::test]
async fn a_bad_frame_or_an_unenrolled_peer_costs_only_its_own_connection() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &deployment("web", 1, "1")]).await?;
    let first = sandbox.wait_until_settled(1).await?.remove(0);
    let config: toml::Table =
        std::fs::read_to_string(sandbox.host_root(&first.id)?.join("etc/drover/agent.toml"))?
            .parse()?;
    let ca = config["coordinator"]["ca"].as_str().context("the agent was given no CA")?;

    let (too_long, not_cbor) = ([0xff; 8], [0, 0, 0, 4, 0xff, 0xff, 0xff, 0xff]);
    for frame in [too_long, not_cbor] {
        let connection = stranger(&sandbox, ca).await?;
        let (mut stream, _reply) = connection.open_bi().await?;
        stream.write_all(&frame).await?;
        let end = timeout(PATIENCE, connection.closed()).await?;
        assert!(matches!(end, quinn::ConnectionError::ApplicationClosed(_)), "{end}");
    }
    let status = AgentRequest::Status(Box::default());
    let reply = ask::<CoordinatorReply>(&stranger(&sandbox, ca).await?, &status, PATIENCE).await;
    assert!(matches!(reply, Err(_) | Ok(CoordinatorReply::Refused { .. })), "{reply:?}");

    // A new node opens only after its agent has enrolled and reported.
    sandbox.cluster.scale("web", 2).await?;
    sandbox.wait_for_pods("app=web", 2).await?;
    assert!(sandbox.aws.instance(&first.id)?.is_live());
    sandbox.finish()
}
