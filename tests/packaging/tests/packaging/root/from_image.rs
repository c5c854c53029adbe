//! `drover-agent install`, as the chart's pod runs it: from a mount namespace of its own, with the
//! host's root at /host.

use std::fs;

use anyhow::Result;

use super::{Machine, package};

const INSTALL: &str = "mkdir -p /host; unshare --mount sh -c 'mount --rbind / /host; /image/usr/bin/drover-agent install /host'";
const NEXT_VERSION: &str = "echo >> /image/usr/bin/drover-agent";
const IS_CURRENT: &str =
    "cmp /image/usr/bin/drover-agent /proc/$(systemctl show --value -p MainPID drover-agent)/exe";
const MAIN_PID: &str = "systemctl show --value -p MainPID drover-agent";
/// Any program but the one that runs now is killed soon after it has started.
const KILL_OTHERS: &str = "cp /usr/local/bin/drover-agent /good
mkdir /etc/systemd/system/drover-agent.service.d
printf '[Service]\\nExecStartPost=+/bin/sh -c \"cmp /good /usr/local/bin/drover-agent || systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl kill -s KILL drover-agent\"\\n' > /etc/systemd/system/drover-agent.service.d/test.conf";

#[tokio::test]
#[ignore = "needs make test-root"]
async fn the_agent_installs_itself_as_the_service_and_a_version_that_fails_is_taken_back()
-> Result<()> {
    let deb = package("drover-agent_", ".deb")?;
    let mut machine = Machine::boot().await?;
    fs::copy(deb, machine.path("agent.deb"))?;
    machine
        .write("etc/drover/agent.env", "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:9\n")?;
    machine.write("etc/drover/agent.toml", "cluster = \"prod\"\n")?;
    machine.run(&format!("dpkg-deb -x /agent.deb /image; {INSTALL}; {IS_CURRENT}"))?;
    machine.run("systemd-analyze security --threshold=49 drover-agent.service")?;

    machine.power_cycle().await?;
    machine.until(IS_CURRENT).await?;
    let pid = machine.run(MAIN_PID)?;
    assert_eq!(machine.run(INSTALL)?, "this version is already installed");
    assert_eq!(machine.run(MAIN_PID)?, pid);
    machine.run(&format!("{NEXT_VERSION}; {INSTALL}; {IS_CURRENT}"))?;

    let failure = machine.run(&format!("{KILL_OTHERS}\n{NEXT_VERSION}; {INSTALL}")).unwrap_err();
    assert!(failure.to_string().contains("the earlier version is back"), "{failure}");
    machine.run(&format!("cmp /good /proc/$({MAIN_PID})/exe"))?;

    machine.run(
        "rm -r /etc/systemd/system/drover-agent.service*; dpkg --force-confold -i /agent.deb",
    )?;
    assert!(machine.run(INSTALL)?.contains("left as it is"));
    Ok(())
}
