//! The debs, from installation to purge, and the unit that they hold.

use std::fs;

use anyhow::{Result, ensure};
use drover_e2e::deployment;
use drover_sandbox::Settings;

use super::{Machine, package, program};
use crate::{output, read};

/// Stands in for the kubelet, and notes what the agent was doing when it was told to stop.
const KUBELET: &str = "[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
ExecStop=/bin/sh -c 'systemctl show --value -p ActiveState drover-agent > /agent-at-kubelet-stop'
[Install]
WantedBy=multi-user.target
";
/// Makes a later version, whose default settings differ too.
const REPACK: &str = "dpkg-deb -R /agent.deb /next
sed -i 's/^Version: .*/&.1/' /next/DEBIAN/control
echo '# More.' >> /next/etc/drover/agent.toml
dpkg-deb -Znone -b /next /next.deb";
const MAIN_PID: &str = "systemctl show --value -p MainPID drover-agent";

#[test]
#[ignore = "needs make test-root"]
fn lintian_finds_no_error() -> Result<()> {
    let packages = [package("drover-agent_", ".deb")?, package("drover_", ".deb")?];
    output(program("lintian").args(["--allow-root", "--fail-on", "error"]).args(packages)).map(drop)
}

#[tokio::test]
#[ignore = "needs make test-root"]
async fn the_cli_installs_and_plans_an_example_from_another_folder() -> Result<()> {
    let deb = package("drover_", ".deb")?;
    let machine = Machine::boot().await?;
    fs::copy(deb, machine.path("cli.deb"))?;
    for file in ["app.yaml", "pool.yaml"] {
        machine.write(&format!("srv/{file}"), &read(&format!("examples/demo/{file}"))?)?;
    }
    machine.run("dpkg -i /cli.deb; test -s /usr/share/man/man1/drover-plan.1.gz")?;
    machine.run(". /usr/share/bash-completion/completions/drover; complete -p drover")?;
    let plan = machine.run("cd /srv; setpriv --reuid=nobody kubectl-drover plan -f . -o json")?;
    let plan: serde_json::Value = serde_json::from_str(&plan)?;
    assert!(plan["costPerHour"].as_f64() > Some(0.0), "{plan}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs make test-root"]
async fn the_agent_is_installed_reloaded_watched_upgraded_shut_down_and_purged() -> Result<()> {
    let deb = package("drover-agent_", ".deb")?;
    let sandbox =
        drover_e2e::start(Settings { coordinator: false, agents: false, ..Settings::default() })
            .await?;
    let instance = sandbox.launch_standalone("m5.large").await?;
    let imds = sandbox.aws.serve_imds(&instance.id).await?;
    sandbox.cluster.apply(&deployment("web", 2, "100m")).await?;
    sandbox.wait_for_pods("app=web", 2).await?;
    let is_cordoned = async || {
        anyhow::Ok(
            sandbox
                .cluster
                .node(&instance.node_name)
                .await?
                .spec
                .and_then(|spec| spec.unschedulable)
                == Some(true),
        )
    };

    let mut machine = Machine::boot().await?;
    let endpoints = format!(
        "AWS_EC2_METADATA_SERVICE_ENDPOINT={}\nAWS_ENDPOINT_URL={}\n",
        imds.url(),
        sandbox.aws.url()
    );
    machine.write("etc/drover/agent.env", &endpoints)?;
    machine.write(
        "var/lib/kubelet/kubeconfig",
        &sandbox.cluster.node_kubeconfig(&instance.node_name)?,
    )?;
    machine.write("etc/systemd/system/kubelet.service", KUBELET)?;
    fs::copy(deb, machine.path("agent.deb"))?;
    machine.run("systemctl enable --now kubelet; dpkg -i /agent.deb")?;
    wait_until_at_work(&machine).await?;
    machine.run(
        "systemctl is-enabled drover-agent; systemd-analyze verify --man=no drover-agent.service",
    )?;
    // The scale's "OK" ends at 4.9.
    machine.run("systemd-analyze security --threshold=49 drover-agent.service")?;

    check_reloading(&machine).await?;
    check_the_watchdog(&machine).await?;
    check_upgrading(&machine).await?;
    sandbox.cluster.running_pods("app=web", 2).await?;
    assert!(!is_cordoned().await?, "a restart of the agent must not drain");

    let pods = async || {
        anyhow::Ok(
            sandbox
                .cluster
                .pods("app=web")
                .await?
                .into_iter()
                .map(|pod| pod.metadata.uid)
                .collect::<Vec<_>>(),
        )
    };
    let before = pods().await?;
    machine.power_cycle().await?;
    assert_eq!(machine.run("cat /agent-at-kubelet-stop")?, "inactive");
    assert!(!pods().await?.iter().any(|pod| before.contains(pod)), "the shutdown evicted nothing");
    let reopened = async || {
        ensure!(!is_cordoned().await?, "it is cordoned");
        Ok(())
    };
    sandbox.wait_for("the next boot to lift the cordon", reopened).await?;

    machine.run("dpkg -r drover-agent; test -e /etc/drover/agent.toml")?;
    assert_eq!(machine.run(MAIN_PID)?, "0");
    let left = machine.run("rm /etc/drover/agent.env; dpkg -P drover-agent >/dev/null; find /etc /usr /var/lib -name '*drover*'")?;
    assert_eq!(left, "");
    sandbox.finish()
}

/// Until the process that runs now has found its Node.
async fn wait_until_at_work(machine: &Machine) -> Result<()> {
    machine
        .until(&format!(
            "systemctl is-active drover-agent; journalctl _PID=$({MAIN_PID}) | grep 'is the node'"
        ))
        .await
        .map(drop)
}

async fn check_reloading(machine: &Machine) -> Result<()> {
    let pid = machine.run(MAIN_PID)?;
    let every_key = "sed -E 's/^#([a-z[])/\\1/' /etc/drover/agent.toml > /every-key.toml";
    let settings =
        machine.run(&format!("{every_key}; drover-agent check-config --config /every-key.toml"))?;
    let defaults = machine.run("drover-agent check-config")?;
    let differing: Vec<_> =
        settings.lines().filter(|line| !defaults.lines().any(|it| it == *line)).collect();
    assert!(
        differing
            .iter()
            .all(|line| ["[queue]", "url", "listen"].iter().any(|it| line.starts_with(it))),
        "{differing:?} are not defaults"
    );

    machine.write("etc/drover/agent.toml", "[htp]\n")?;
    assert!(machine.run("systemctl reload drover-agent").is_err());
    machine.run(&format!("kill -HUP {pid}"))?;
    machine
        .until("journalctl -u drover-agent -p err | grep 'keeping the old configuration'")
        .await?;

    machine.write("etc/drover/agent.toml", "[http]\nlisten = \"127.0.0.1:9092\"\n")?;
    machine.run("systemctl reload drover-agent")?;
    machine.until(": < /dev/tcp/127.0.0.1/9092").await?;
    assert_eq!(machine.run(MAIN_PID)?, pid);
    Ok(())
}

async fn check_the_watchdog(machine: &Machine) -> Result<()> {
    let pid = machine.run(MAIN_PID)?;
    // The agent that has been reloaded feeds it, and the one that is frozen does not.
    let fed = "systemctl show --value -p WatchdogTimestampMonotonic drover-agent";
    machine.until(&format!("test $({fed}) != {}", machine.run(fed)?)).await?;
    machine.run(&format!("kill -STOP {pid}"))?;
    machine
        .until(&format!(
            "journalctl -u drover-agent | grep 'Watchdog timeout'; test $({MAIN_PID}) != {pid}"
        ))
        .await?;
    wait_until_at_work(machine).await
}

async fn check_upgrading(machine: &Machine) -> Result<()> {
    let (pid, settings) = (machine.run(MAIN_PID)?, machine.run("cat /etc/drover/agent.toml")?);
    machine.run(&format!("{REPACK}\ndpkg --force-confold -i /next.deb"))?;
    machine.until(&format!("test $({MAIN_PID}) != {pid}")).await?;
    wait_until_at_work(machine).await?;
    assert_eq!(machine.run("cat /etc/drover/agent.toml")?, settings);
    Ok(())
}
