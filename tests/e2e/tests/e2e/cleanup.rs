//! drover removes what it has lost track of, and only what is its own.

use std::time::Duration;

use anyhow::{Result, ensure};
use drover_api::NodeClaim;
use drover_api::labels::tags;
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::{CLUSTER, Launch, Settings};
use jiff::Timestamp;

const AN_HOUR: Duration = Duration::from_secs(3600);

fn tagged(tags: &[(&str, &str)]) -> Launch {
    let tags = tags.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    Launch { tags, age: AN_HOUR, ..Launch::default() }
}

#[tokio::test]
async fn orphans_and_unused_templates_go_and_what_belongs_to_others_stays() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let aws = &sandbox.aws;
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &deployment("web", 1, "1")]).await?;
    let own = sandbox.wait_until_settled(1).await?.remove(0);
    let template =
        aws.calls("CreateLaunchTemplate").remove(0).params["TagSpecification"].to_string();
    for text in own.tags.keys().chain([&template]) {
        assert!(
            !text.contains("karpenter") && !text.contains("eks:eks-cluster-name"),
            "Karpenter would claim {text}"
        );
    }

    sandbox.kill_coordinator();
    let (token, owned) =
        (format!("{}0", own.tags[tags::LAUNCH]), format!("kubernetes.io/cluster/{CLUSTER}"));
    let orphan = aws.launch(&tagged(&[(tags::CLUSTER, CLUSTER), (tags::LAUNCH, &token)]))?;
    let karpenters = tagged(&[
        ("karpenter.sh/nodepool", "default"),
        ("karpenter.k8s.aws/ec2nodeclass", "default"),
        ("eks:eks-cluster-name", CLUSTER),
        (&owned, "owned"),
    ]);
    let other_cluster = tagged(&[(tags::CLUSTER, "other"), (tags::LAUNCH, &token)]);
    let namesake_cluster = tagged(&[(tags::CLUSTER, CLUSTER), (tags::LAUNCH, "00000000-1")]);
    let joined = Launch { user_data: sandbox.standalone_user_data(), ..karpenters.clone() };
    let mut kept = vec![own.id.clone()];
    for launch in [
        &joined,
        &other_cluster,
        &namesake_cluster,
        &tagged(&[(tags::CLUSTER, CLUSTER)]),
        &tagged(&[]),
    ] {
        kept.push(aws.launch(launch)?.id);
    }
    let ours = tagged(&[(tags::CLUSTER, CLUSTER)]);
    for (name, launch) in [
        ("drover-unused", &ours),
        ("by-hand", &ours),
        ("drover-other", &other_cluster),
        ("karpenter", &karpenters),
    ] {
        aws.add_launch_template(name, launch, Timestamp::now() - AN_HOUR);
    }

    sandbox.start_coordinator().await?;
    let templates = || aws.launch_templates().into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    let swept = async || {
        ensure!(!aws.instance(&orphan.id)?.is_live(), "the orphan runs");
        ensure!(!templates().contains(&"drover-unused".to_owned()), "the unused template exists");
        Ok(())
    };
    sandbox.wait_for("the orphan and the unused template to go", swept).await?;

    // An instance that someone else terminates leaves no record behind.
    aws.terminate(&kept.remove(0))?;
    let forgotten = async || {
        let claims = sandbox.cluster.list::<NodeClaim>().await?;
        ensure!(
            claims.iter().all(|claim| claim.state().instance_id.as_ref() != Some(&own.id)),
            "its claim is there"
        );
        ensure!(sandbox.cluster.node(&own.node_name).await.is_err(), "its node is there");
        Ok(())
    };
    sandbox.wait_for("the terminated instance's claim and node to go", forgotten).await?;

    for id in &kept {
        assert!(aws.instance(id)?.is_live(), "{:?} was terminated", aws.instance(id)?.tags);
    }
    assert_eq!(templates()[1..4], ["by-hand", "drover-other", "karpenter"]);
    sandbox.finish()
}
