//! The user data that joins an instance to a cluster and installs the agent.
//!
//! [`render`] is a pure function. Its input holds nothing about one node, so that a whole batch
//! launches from one template, and nothing secret, since any process on the node can read it.
//! Users' text reaches a file through a serialiser or a quoting function, or is refused.

mod agent;
mod bottlerocket;
mod cloud_config;
mod host;
mod kubelet;
mod linux;
mod mime;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use drover_api::Taint;
use drover_api::nodeclass::{AmiFamily, ClassFault, EC2NodeClassSpec};

/// EC2's limit on user data, before base64.
const MAX_BYTES: usize = 16 * 1024;

/// How a kubelet finds and trusts its cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub name: String,
    /// The API server's URL.
    pub endpoint: String,
    /// The API server's CA, as base64 of PEM.
    pub ca_bundle: String,
    pub service_cidr: String,
}

pub use drover_cloud::provider::AgentSettings;

/// All that user data is made from.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    pub cluster: &'a Cluster,
    pub class: &'a EC2NodeClassSpec,
    /// Labels to register with. Those that a kubelet may not set are left out.
    pub labels: &'a BTreeMap<String, String>,
    pub taints: &'a [Taint],
    pub agent: &'a AgentSettings,
    /// The kubelet's settings, where they depend on the instance type.
    pub kubelet: Option<&'a drover_api::nodeclass::Kubelet>,
    /// Whether the first boot only prepares the instance and powers it off, for a warm pool.
    pub warm: bool,
}

/// Why a class gives no usable user data.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Class(ClassFault),
    #[error(
        "user data comes to {0} bytes with what drover adds, and EC2 takes {MAX_BYTES}; \
         move large scripts and files into the image, or download them at boot"
    )]
    TooLarge(usize),
    #[error("{0:?} is not a label or taint that Kubernetes accepts; correct it in the pool")]
    Label(String),
    #[error("a setting holds a NUL character, which no shell can pass on; remove it")]
    Nul(#[from] shlex::QuoteError),
    #[error("the class cannot have a warm pool: {0}")]
    Warm(&'static str),
}

impl Error {
    fn in_field(field: &str, message: impl std::fmt::Display) -> Self {
        Self::Class(ClassFault { field: format!("spec.{field}"), message: message.to_string() })
    }
}

/// The user data of a node, not yet in base64. It is empty only for a `Custom` class that has none.
pub fn render(node: &Node<'_>) -> Result<String, Error> {
    if let Some(fault) = node.class.faults().into_iter().next() {
        return Err(Error::Class(fault));
    }
    if let Some(obstacle) = node.class.warm_pool_obstacle().filter(|_| node.warm) {
        return Err(Error::Warm(obstacle));
    }
    kubelet::check_registration(node)?;
    let own = node.class.user_data.as_deref().unwrap_or_default();
    check_size(own)?;
    let text = match node.class.family() {
        AmiFamily::Custom if node.class.node.is_none() && !node.class.has_agent() => own.to_owned(),
        AmiFamily::AL2023 | AmiFamily::AL2 | AmiFamily::Ubuntu | AmiFamily::Custom => {
            linux::render(node, &tidy(own))?
        }
        AmiFamily::Bottlerocket => bottlerocket::render(node, &tidy(own))?,
        AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => {
            windows::render(node, &tidy(own))?
        }
    };
    check_size(&text)?;
    Ok(text)
}

/// Finds what would fail for this class in any cluster and pool: in [`render`], or on the node.
pub fn check(class: &EC2NodeClassSpec) -> Result<(), Error> {
    let node = Node {
        cluster: &Cluster { name: "any".to_owned(), ..Cluster::default() },
        class,
        labels: &BTreeMap::new(),
        taints: &[],
        agent: &AgentSettings { address: "any:1".to_owned(), ..AgentSettings::default() },
        kubelet: None,
        warm: false,
    };
    render(&node)?;
    if class.has_agent() || class.agent_from_image().is_some() {
        agent::check(&node)?;
    }
    if class.family().uses_cloud_init() && class.family() != AmiFamily::Custom {
        let own = tidy(class.user_data.as_deref().unwrap_or_default());
        mime::read(&own)?.iter().try_for_each(mime::Part::check)?;
    }
    Ok(())
}

fn check_size(text: &str) -> Result<(), Error> {
    if text.len() > MAX_BYTES { Err(Error::TooLarge(text.len())) } else { Ok(()) }
}

/// Undoes what editors do to text: a BOM hides `#!` from the kernel, and CR becomes part of a command.
fn tidy(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_start().to_owned()
}

impl Cluster {
    /// Whether services, and so pods, have IPv6 addresses.
    pub fn is_ipv6(&self) -> bool {
        self.dns_address().is_some_and(|address| address.is_ipv6())
    }

    /// By convention, the tenth address of the service range. None if the range is not a CIDR block.
    pub fn dns_address(&self) -> Option<IpAddr> {
        let (network, length) = self.service_cidr.split_once('/')?;
        length.parse::<u8>().ok()?;
        Some(match network.parse().ok()? {
            IpAddr::V4(network) => Ipv4Addr::from_bits(network.to_bits().checked_add(10)?).into(),
            IpAddr::V6(network) => Ipv6Addr::from_bits(network.to_bits().checked_add(10)?).into(),
        })
    }
}
