//! Notices with no lead time, and no coordinator.

use std::time::Duration;

use axum::{Router, routing::post};
use drover_sandbox::{SPOT_NOTICE, STOP_SECONDS, Via, holds_for, http_client};
use jiff::Timestamp;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::*;

/// Longer than any test, so that the instance is not reclaimed under it.
const AMPLE: Duration = Duration::from_secs(900);

async fn get(sandbox: &Rig, node: &Instance, route: &str) -> Result<String> {
    let log = logs(sandbox, node, "serving HTTP on ").await?;
    let address = log.rsplit("serving HTTP on ").next().and_then(|rest| rest.lines().next());
    let url = format!("http://{}{route}", address.unwrap_or_default());
    Ok(http_client()?.get(url).send().await?.error_for_status()?.text().await?)
}

#[tokio::test]
async fn a_spot_warning_behind_junk_is_drained_with_commands_webhook_events_and_metrics()
-> Result<()> {
    let (posts, mut posted) = tokio::sync::mpsc::unbounded_channel();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let folder = tempfile::tempdir()?;
    let (webhook, trace) = (listener.local_addr()?, folder.path().join("trace"));
    let receiver = Router::new().route("/", post(async move |body: String| drop(posts.send(body))));
    tokio::spawn(axum::serve(listener, receiver).into_future());
    let config = format!(
        r#"
        webhook.url = "http://{webhook}/"
        http.listen = "127.0.0.1:0"
        drain.command_timeout = "5s"
        drain.pre_command = ["/bin/sh", "-c", 'echo "pre $DROVER_KIND" >>"$0"; /bin/sleep 600', {trace:?}]
        drain.post_command = ["/bin/sh", "-c", 'echo "post $DROVER_NODE_NAME" >>"$0"', {trace:?}]"#
    );
    let sandbox = drover_e2e::start(no_coordinator(&config)).await?;
    let node = busy_node(&sandbox).await?;

    sandbox.aws.send_message(r#"{"Event": "autoscaling:TEST_NOTIFICATION"}"#);
    sandbox.aws.send_message("not JSON");
    sandbox.aws.spot_notice(&node.id, Via::Queue, AMPLE)?;
    is_drained(&sandbox, &node).await?;
    queue_empties(&sandbox).await?;

    for event in ["SpotInterruption:", "Cordon:", "PreDrainError:", "CordonAndDrain:"] {
        has_event(&sandbox, &node, event).await?;
    }
    let body = sandbox.wait_for("the webhook", async || Ok(posted.try_recv()?)).await?;
    ensure!(body.contains("was drained for spot-interruption"), "{body}");
    let ran = async || {
        let trace = std::fs::read_to_string(&trace)?;
        ensure!(trace == format!("pre spot-interruption\npost {}\n", node.node_name), "{trace}");
        Ok(())
    };
    sandbox.wait_for("each command to run once", ran).await?;
    let metrics = get(&sandbox, &node, "/metrics").await?;
    for line in [
        r#"drover_agent_notices_total{kind="spot-interruption"} 1"#,
        r#"drover_agent_queue_messages_total{outcome="unreadable"} 1"#,
        r#"drover_agent_pods_removed_total{how="evicted"} 1"#,
        "drover_agent_draining 1",
    ] {
        ensure!(metrics.contains(line), "no {line} in\n{metrics}");
    }
    ensure!(get(&sandbox, &node, "/healthz").await? == "ok\n");
    sandbox.finish()
}

#[tokio::test]
async fn a_stale_token_and_a_run_of_503s_hide_no_notice_and_a_budget_holds_up_no_other_pod()
-> Result<()> {
    let sandbox = drover_e2e::start(no_coordinator("")).await?;
    let nodes = futures::future::try_join_all([(); 3].map(|()| busy_node(&sandbox))).await?;
    let mut budgets = Vec::new();
    for (number, node) in nodes.iter().enumerate() {
        let held = format!("held-{number}");
        run_pod(&sandbox, node, &held, |_| {}).await?;
        budgets.push((protect(&sandbox, &held).await?, held));
    }
    for node in &nodes {
        sandbox.aws.expire_imds_tokens(&node.id)?;
        sandbox.aws.fail_imds(&node.id, 503, 8)?;
        sandbox.aws.spot_notice(&node.id, Via::Imds, AMPLE)?;
    }
    for node in &nodes {
        is_drained(&sandbox, node).await?;
        logs(&sandbox, node, "spot-interruption notices can be seen again").await?;
    }
    for (budget, held) in &budgets {
        is_untouched(&sandbox, held).await?;
        sandbox.cluster.delete(budget).await?;
        leaves(&sandbox, held).await?;
    }
    sandbox.finish()
}

#[tokio::test]
async fn grace_is_cut_to_the_deadline_and_a_held_pod_is_deleted_before_it() -> Result<()> {
    let sandbox = drover_e2e::start(no_coordinator("")).await?;
    let node = busy_node(&sandbox).await?;
    protect(&sandbox, &node.id).await?;
    let slow = |pod: &mut Value| {
        pod["metadata"]["annotations"][STOP_SECONDS] = json!("3600");
        pod["spec"]["terminationGracePeriodSeconds"] = json!(3600);
    };
    run_pod(&sandbox, &node, "slow", slow).await?;
    run_pod(&sandbox, &node, "leaving", slow).await?;
    let pods = kube::Api::<Pod>::default_namespaced(sandbox.cluster.client());
    pods.delete("leaving", &Default::default()).await?;

    // A message alone, so that the instance outlasts a slow test.
    let deadline = Timestamp::now() + Duration::from_secs(30);
    let warning =
        ec2_event("EC2 Spot Instance Interruption Warning", &node.id, deadline - SPOT_NOTICE);
    sandbox.aws.send_message(&warning);
    for name in ["slow", "leaving"] {
        let cut = async || {
            let ends = pod(&sandbox, name).await?.map(|pod| pod.metadata.deletion_timestamp);
            ensure!(
                ends.clone().is_none_or(|ends| ends.is_some_and(|ends| ends.0 <= deadline)),
                "it ends {ends:?}"
            );
            Ok(())
        };
        sandbox.wait_for(&format!("{name} to end by the deadline"), cut).await?;
    }
    has_event(&sandbox, &node, &format!("PodDeleted: deleted default/{}", node.id)).await?;
    leaves(&sandbox, &node.id).await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_drain_known_only_from_a_deleted_message_resumes_after_a_crash() -> Result<()> {
    let sandbox = drover_e2e::start(no_coordinator("")).await?;
    let node = busy_node(&sandbox).await?;
    let budget = protect(&sandbox, &node.id).await?;
    sandbox.aws.spot_notice(&node.id, Via::Queue, AMPLE)?;
    queue_empties(&sandbox).await?;
    sandbox.kill_agent(&node.id)?;
    is_untouched(&sandbox, &node.id).await?;
    sandbox.cluster.delete(&budget).await?;
    sandbox.start_agent(&node.id)?;
    is_drained(&sandbox, &node).await?;
    sandbox.finish()
}

#[tokio::test]
async fn on_queues_of_their_own_a_state_change_and_a_reservation_warning_drain() -> Result<()> {
    let sandbox = drover_e2e::start(no_coordinator("")).await?;
    let state_change = |id: &str| {
        let mut event: Value = serde_json::from_str(&ec2_event(
            "EC2 Instance State-change Notification",
            id,
            Timestamp::now(),
        ))?;
        event["detail"]["state"] = json!("stopping");
        anyhow::Ok(event.to_string())
    };
    let reservation = |id: &str| {
        Ok(ec2_event(
            "EC2 Capacity Reservation Instance Interruption Warning",
            id,
            Timestamp::now(),
        ))
    };
    type Message<'a> = &'a dyn Fn(&str) -> Result<String>;
    let events: [(Message<'_>, _); 2] =
        [(&state_change, "StateChange:"), (&reservation, "CapacityReservationInterruption:")];
    for (event, reason) in events {
        let node = busy_node(&sandbox).await?;
        let url = sandbox.aws.create_queue(&node.id).replace(&node.id, "{instance_id}");
        std::fs::write(
            sandbox.host_root(&node.id)?.join("etc/drover/agent.toml"),
            format!("queue.url = {url:?}"),
        )?;
        sandbox.start_agent(&node.id)?;
        sandbox.aws.send_message_to(&node.id, &event("i-0another0cluster")?);
        sandbox.aws.send_message_to(&node.id, &event(&node.id)?);
        is_drained(&sandbox, &node).await?;
        has_event(&sandbox, &node, reason).await?;
    }
    sandbox.finish()
}

#[tokio::test]
async fn the_termination_handlers_variables_choose_what_a_rebalance_does() -> Result<()> {
    let variables = [("ENABLE_REBALANCE_MONITORING", "true"), ("TAINT_NODE", "true")];
    let agent_env = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let sandbox = drover_e2e::start(Settings { agent_env, ..no_coordinator("") }).await?;
    let (node, rehearsing) = tokio::try_join!(busy_node(&sandbox), busy_node(&sandbox))?;
    logs(&sandbox, &node, "TAINT_NODE=true has no effect").await?;
    std::fs::write(
        sandbox.host_root(&rehearsing.id)?.join("etc/drover/agent.toml"),
        "dry_run = true",
    )?;
    sandbox.start_agent(&rehearsing.id)?;

    sandbox.aws.rebalance(&node.id, Via::Both)?;
    sandbox.aws.spot_notice(&rehearsing.id, Via::Imds, AMPLE)?;
    becomes(&sandbox, &node, true, false).await?;
    logs(&sandbox, &rehearsing, "dry run: would cordon and drain the node for spot-interruption")
        .await?;
    let both_stay = async || {
        is_untouched(&sandbox, &node.id).await?;
        is_untouched(&sandbox, &rehearsing.id).await
    };
    holds_for(Duration::from_secs(2), "no pod is evicted", both_stay).await?;
    becomes(&sandbox, &rehearsing, false, false).await?;

    sandbox.aws.spot_notice(&node.id, Via::Imds, AMPLE)?;
    is_drained(&sandbox, &node).await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_reload_takes_only_a_good_config_and_a_shutdown_drains_until_the_next_start() -> Result<()>
{
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("notify");
    let _systemd = std::os::unix::net::UnixDatagram::bind(&socket)?;
    let agent_env = vec![("NOTIFY_SOCKET".to_owned(), socket.display().to_string())];
    let sandbox = drover_e2e::start(Settings { agent_env, ..no_coordinator("") }).await?;
    let node = busy_node(&sandbox).await?;
    let (root, pid) =
        (sandbox.host_root(&node.id)?, Pid::from_raw(sandbox.agent_pid(&node.id)?.try_into()?));
    for (config, said) in [
        ("[drian]", "keeping the old configuration"),
        ("http.listen = '127.0.0.1:0'", "serving HTTP"),
    ] {
        std::fs::write(root.join("etc/drover/agent.toml"), config)?;
        kill(pid, Signal::SIGHUP)?;
        logs(&sandbox, &node, said).await?;
    }
    let found_again = async || {
        ensure!(
            sandbox.agent_log(&node.id)?.matches("this instance is the node").count() == 2,
            "it has not"
        );
        Ok(())
    };
    sandbox.wait_for("the reloaded agent to find its node", found_again).await?;

    let systemctl =
        "#!/bin/sh\ncase $1 in list-jobs) echo 1 poweroff.target start;; *) echo stopping;; esac\n";
    sandbox.machine(&node.id)?.write("usr/bin/systemctl", systemctl)?;
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(root.join("usr/bin/systemctl"), executable)?;
    kill(pid, Signal::SIGTERM)?;
    is_drained(&sandbox, &node).await?;
    logs(&sandbox, &node, "stopping").await?;
    sandbox.start_agent(&node.id)?;
    becomes(&sandbox, &node, false, false).await?;
    sandbox.finish()
}
