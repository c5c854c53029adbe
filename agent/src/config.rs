//! Reads the agent's settings from its TOML file.

mod nth;

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use drover_protocol::transport;
pub use drover_settings::{
    Config, Coordinator, Kubernetes, Level, Log, OnRebalance, Period, Queue, WebhookConfig,
};

const DEFAULT_FILE: &str = "/etc/drover/agent.toml";
/// Many times what user data can hold.
const MAX_FILE: u64 = 1024 * 1024;
const MAX_QUOTED: usize = 1000;

/// Reads the file and, in standalone mode, aws-node-termination-handler's variables on top.
/// Also returns remarks for the user. The default file need not exist.
pub(crate) fn load(file: Option<&Path>, host_root: &Path) -> Result<(Config, Vec<String>)> {
    let default = under(host_root, Path::new(DEFAULT_FILE));
    let mut config = match file.or(default.exists().then_some(&default)) {
        Some(path) => read_text(path)
            .and_then(|text| toml::from_str::<Config>(&text).map_err(brief))
            .with_context(|| format!("cannot use {}", path.display()))?,
        None => Config::default(),
    };
    let remarks = match config.coordinator {
        None => nth::apply(&mut config, &|name| std::env::var(name).ok())?,
        Some(_) => Vec::new(),
    };
    check(&config)?;
    Ok((config, remarks))
}

pub(crate) fn from_user_data(user_data: &str) -> Result<Config> {
    // From the end, where drover puts them, as a string of the user's could hold such a line.
    let lines =
        user_data.lines().rev().map_while(|it| it.strip_prefix(drover_settings::USER_DATA_PREFIX));
    let mut lines: Vec<_> = lines.collect();
    ensure!(
        !lines.is_empty(),
        "the user data has no settings for the agent, so drover did not launch this node to run one"
    );
    lines.reverse();
    let config = toml::from_str(&lines.join("\n"))
        .map_err(brief)
        .context("cannot use the settings in the user data")?;
    check(&config)?;
    Ok(config)
}

fn check(config: &Config) -> Result<()> {
    config.check()?;
    if let Some(Coordinator { ca, .. }) = &config.coordinator {
        transport::client_config(ca, None)
            .context("coordinator.ca must be the coordinator's CA, as PEM")?;
    }
    Ok(())
}

/// A path of the host, as this process sees it.
pub(crate) fn under(host_root: &Path, path: &Path) -> PathBuf {
    host_root.join(path.strip_prefix("/").unwrap_or(path))
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE, "it is larger than the limit of 1 MiB");
    String::from_utf8(bytes).ok().context("it is not UTF-8 text; save it as UTF-8")
}

/// The message quotes the line at fault, which can be as long as the file.
fn brief(error: toml::de::Error) -> anyhow::Error {
    let message = error.to_string();
    let lines = message.lines().map(|line| &line[..line.floor_char_boundary(MAX_QUOTED)]);
    anyhow::anyhow!(lines.collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests;
