//! The rpms. There is no rpm-based system to hand, so they are installed on Debian, with its rpm.

use std::fs;

use anyhow::Result;

use super::{Machine, VERSION, package, program};
use crate::{in_repository, output};

#[test]
#[ignore = "needs make test-root"]
fn rpmlint_finds_no_error() -> Result<()> {
    let packages =
        [package("drover-agent-", ".rpm")?, package(&format!("drover-{VERSION}"), ".rpm")?];
    let settings = in_repository("tests/packaging/rpmlint.toml");
    let report = output(program("rpmlint").arg("--config").arg(settings).args(packages))?;
    assert!(report.contains(" 0 errors"), "{report}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs make test-root"]
async fn the_rpms_install_as_user_data_does_and_keep_its_settings() -> Result<()> {
    let (agent, cli) =
        (package("drover-agent-", ".rpm")?, package(&format!("drover-{VERSION}"), ".rpm")?);
    let machine = Machine::boot().await?;
    fs::copy(agent, machine.path("agent.rpm"))?;
    fs::copy(cli, machine.path("cli.rpm"))?;
    machine
        .write("etc/drover/agent.env", "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:9\n")?;
    machine.write("etc/drover/agent.toml", "cluster = \"prod\"\n")?;

    // rpm's database knows nothing of Debian's C library.
    machine.run("rpm --nodeps --upgrade --replacepkgs --oldpackage /agent.rpm /cli.rpm")?;
    machine.until("systemctl is-active drover-agent").await?;
    machine.run("systemctl is-enabled drover-agent; grep prod /etc/drover/agent.toml")?;
    assert_eq!(machine.run("kubectl-drover --version")?, format!("drover {VERSION}"));

    machine.run("rpm --nodeps --reinstall /agent.rpm")?;
    machine.until("systemctl is-active drover-agent").await?;
    machine.run("systemctl is-enabled drover-agent; grep prod /etc/drover/agent.toml")?;

    machine.run("rpm --erase drover-agent drover")?;
    assert!(machine.run("systemctl is-active drover-agent").is_err());
    assert_eq!(machine.run("find /etc/systemd /usr -name '*drover*'")?, "");
    Ok(())
}
