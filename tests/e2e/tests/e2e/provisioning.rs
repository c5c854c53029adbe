//! Pending pods get nodes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drover_api::{NodeClaim, labels};
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::{Settings, Tags};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use serde_json::Value;

fn example(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(path)
}

/// A third party's manifest where there is one, and else an example of the same sort.
fn application() -> PathBuf {
    match std::env::var_os("DROVER_REFERENCE_DIR").filter(|folder| !folder.is_empty()) {
        // A relative folder is meant from the root of the checkout.
        Some(folder) => example("..")
            .join(folder)
            .join("corpus/workloads/googlecloudplatform-microservices-demo.yaml"),
        None => example("workloads/store.yaml"),
    }
}

#[tokio::test]
async fn an_unchanged_application_runs_on_nodes_that_drover_launched_and_plan_prices_it()
-> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let files = [example("demo/pool.yaml"), application()];
    for file in &files {
        sandbox
            .cluster
            .apply(&std::fs::read_to_string(file).with_context(|| file.display().to_string())?)
            .await?;
    }
    let deployments = sandbox.cluster.list::<Deployment>().await?;
    let replicas: i32 = deployments.iter().filter_map(|it| it.spec.replicas).sum();
    assert!(replicas >= 12, "the application has only {replicas} pods");
    for pod in sandbox.wait_for_pods("", replicas as usize).await? {
        assert_eq!(sandbox.instance_of(&pod)?.tags[labels::tags::NODE_POOL], "default");
    }

    let mut plan = sandbox.command("drover")?;
    let output = plan
        .arg("plan")
        .arg("-f")
        .arg(&files[0])
        .arg("-f")
        .arg(&files[1])
        .args(["-o", "json"])
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let plan: Value = serde_json::from_slice(&output.stdout)?;
    let nodes = plan["nodes"].as_array().unwrap();
    let planned: i64 = nodes
        .iter()
        .flat_map(|node| node["pods"].as_object().unwrap().values())
        .filter_map(Value::as_i64)
        .sum();
    assert_eq!(planned, i64::from(replicas), "{plan:#}");
    let prices: f64 = nodes.iter().filter_map(|node| node["pricePerHour"].as_f64()).sum();
    assert!(
        prices > 0.0 && (prices - plan["costPerHour"].as_f64().unwrap()).abs() < 1e-3,
        "{plan:#}"
    );

    let output = sandbox.command("drover")?.arg("status").output()?;
    let status = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && status.contains("default"), "{output:?}");
    sandbox.finish()
}

#[tokio::test]
async fn a_coordinator_killed_before_it_records_a_fleet_launches_nothing_twice_and_leaks_nothing()
-> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false)]).await?;
    // First the successor can list the instance. Then it cannot, and has only the client token.
    for (replicas, lag) in [(1, 0), (2, 600)] {
        sandbox.aws.set_describe_lag(std::time::Duration::from_secs(lag));
        sandbox.aws.hold_fleet_replies();
        sandbox.cluster.apply(&deployment("web", replicas, "1")).await?;
        let launched = async || {
            sandbox.aws.instances().get(replicas as usize - 1).cloned().context("none yet")
        };
        let instance = sandbox.wait_for("EC2 to launch an instance", launched).await?;
        sandbox.kill_coordinator();
        for claim in sandbox.cluster.list::<NodeClaim>().await? {
            assert_ne!(
                claim.state().instance_id.as_ref(),
                Some(&instance.id),
                "the kill came too late"
            );
        }
        sandbox.aws.clear_faults();

        sandbox.start_coordinator().await?;
        let recorded = async || {
            let claims = sandbox.cluster.list::<NodeClaim>().await?;
            ensure!(
                claims.iter().any(|claim| claim.state().instance_id.as_ref() == Some(&instance.id)),
                "no claim has it"
            );
            Ok(())
        };
        sandbox.wait_for("the successor to record the instance", recorded).await?;
        sandbox.aws.reveal_instances();
        sandbox.wait_for_pods("app=web", replicas as usize).await?;
        sandbox.wait_until_settled(replicas as usize).await?;
        assert_eq!(
            sandbox.aws.instances().len(),
            replicas as usize,
            "{:?}",
            sandbox.aws.instances()
        );
    }
    let tokens: Vec<_> = sandbox
        .aws
        .calls("CreateFleet")
        .into_iter()
        .map(|call| call.params["ClientToken"].clone())
        .collect();
    assert!(matches!(&tokens[..], [.., held, repeated] if held == repeated), "{tokens:?}");

    sandbox.drover(&["teardown", "--yes"]).await?;
    sandbox.wait_until_settled(0).await?;
    sandbox.finish()
}

/// aws/karpenter-provider-aws#1959
#[tokio::test]
async fn a_node_that_is_smaller_than_predicted_is_launched_only_once() -> Result<()> {
    let sandbox =
        drover_e2e::start(Settings { memory_overhead: 0.15, ..Settings::default() }).await?;
    // An m5.large is predicted to have 6903 MiB for pods, and here has 6289.
    let hungry = deployment("hungry", 1, "1").replace("cpu: '1'", "cpu: '1', memory: 6800Mi");
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &hungry]).await?;
    sandbox.wait_for_pods("app=hungry", 1).await?;
    assert_eq!(sandbox.wait_until_settled(1).await?[0].instance_type, "r5.large");
    let launched: Vec<_> = sandbox.aws.instances().into_iter().map(|it| it.instance_type).collect();
    assert_eq!(launched, ["m5.large", "r5.large"]);
    sandbox.finish()
}

#[tokio::test]
async fn a_node_of_every_image_family_joins_with_its_labels_taints_and_pod_limit() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let own = sandbox.aws.add_image("own", "x86_64", Tags::new());
    let families = [
        ("al2023", "amiSelectorTerms: [{alias: al2023@latest}]".to_owned()),
        ("al2", format!("amiFamily: AL2\n  amiSelectorTerms: [{{id: {own}}}]")),
        ("bottlerocket", "amiSelectorTerms: [{alias: bottlerocket@latest}]".to_owned()),
        ("ubuntu", "amiSelectorTerms: [{alias: ubuntu2404@latest}]".to_owned()),
        ("windows", "amiSelectorTerms: [{alias: windows2022@latest}]".to_owned()),
        (
            "custom",
            "amiFamily: Custom\n  amiSelectorTerms: [{name: ow*}]\n  agent: {enabled: true}"
                .to_owned(),
        ),
    ];
    for (name, image) in &families {
        let class = NODE_CLASS.replace("amiSelectorTerms: [{alias: al2023@latest}]", image)
            + "  kubelet: {maxPods: 17}\n";
        let pool = pool(name, false)
            + &format!("      taints: [{{key: family, value: {name}, effect: NoSchedule}}]\n")
            + &format!("    metadata: {{labels: {{family: {name}}}}}\n");
        let application = deployment(name, 1, "1")
            + &format!(
                "      nodeSelector: {{family: {name}}}\n      tolerations: [{{key: family, value: {name}}}]\n"
            );
        let manifests = [class, pool, application].join("---\n");
        sandbox
            .cluster
            .apply(&manifests.replace("name: default", &format!("name: {name}")))
            .await?;
    }
    for pod in sandbox.wait_for_pods("", families.len()).await? {
        let (family, instance) = (&pod.labels()["app"], sandbox.instance_of(&pod)?);
        let node = sandbox.cluster.node(&instance.node_name).await?;
        assert_eq!(
            node.labels()[labels::OS],
            if family == "windows" { "windows" } else { "linux" }
        );
        let taints = node.spec.unwrap().taints.unwrap();
        assert!(taints.iter().any(|taint| taint.value.as_ref() == Some(family)), "{taints:?}");
        assert_eq!(node.status.unwrap().allocatable.unwrap()["pods"].0, "17", "{family}");
    }
    sandbox.wait_until_settled(families.len()).await?;
    assert_eq!(sandbox.aws.instances().len(), families.len());
    sandbox.finish()
}

#[tokio::test]
async fn a_daemon_with_no_tolerations_gets_its_room_before_other_pods_can_take_it() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    // A node holds the daemon and two of the others, or four of the others.
    let daemon = deployment("logs", 1, "900m")
        .replace("kind: Deployment", "kind: DaemonSet")
        .replace("  replicas: 1\n", "");
    let web = deployment("web", 4, "450m");
    sandbox.apply_all(&[NODE_CLASS, &daemon, &web, &pool("default", false)]).await?;
    sandbox.wait_for_pods("app=web", 4).await?;
    sandbox.wait_for_pods("app=logs", 2).await?;
    for instance in sandbox.wait_until_settled(2).await? {
        let node = sandbox.cluster.node(&instance.node_name).await?;
        assert!(!node.annotations().contains_key("drover.dev/cordoned-by"));
        assert_eq!(node.spec.unwrap().unschedulable, None);
    }
    assert_eq!(sandbox.aws.instances().len(), 2);
    sandbox.finish()
}
