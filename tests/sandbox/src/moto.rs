//! moto, a third party's stand-in for AWS, as a second opinion on this one and on drover's calls.

use std::net::Ipv4Addr;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::{Process, free_port, isolated_command};
use crate::{tools, wait_for};

/// A moto server on loopback, which takes any keys. Dropping it stops it.
pub struct Moto {
    url: String,
    _process: Process,
    _folder: TempDir,
}

impl Moto {
    pub async fn start() -> Result<Self> {
        let (folder, port) = (tempfile::tempdir()?, free_port()?);
        let mut command =
            isolated_command(&tools::third_party("moto", "moto_server")?, folder.path());
        command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        command.env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true");
        let mut process = Process::spawn(&mut command, &folder.path().join("moto.log"))?;
        wait_for("moto to listen", async || match process.ensure_running() {
            Ok(()) => Ok(tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))
                .await
                .map(|_| Ok(()))?),
            ended => Ok(ended),
        })
        .await??;
        Ok(Self { url: format!("http://127.0.0.1:{port}"), _process: process, _folder: folder })
    }

    /// The endpoint of every service.
    pub fn url(&self) -> &str {
        &self.url
    }
}
