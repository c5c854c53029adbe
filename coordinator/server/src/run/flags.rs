//! The command line.

use std::net::SocketAddr;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

/// Launches, replaces and removes the EC2 nodes of a Kubernetes cluster.
///
/// It finds the cluster as kubectl does, or as a pod does, and AWS by the standard variables and
/// files. RUST_LOG sets how much it logs.
#[derive(Parser)]
#[command(version)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
    /// How the log on stderr is written.
    #[arg(long, env = "DROVER_LOG_FORMAT", default_value = "text", global = true)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line.
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the cluster's nodes, or stand by while another coordinator does.
    Run(Box<Run>),
    /// Print the region's instance types and prices, for `drover plan --catalog`.
    Catalog,
    /// Print the account's Savings Plans and Reserved Instances as Commitments, to trim and apply.
    Commitments,
    /// Give the agents' CA a new key. It is used from the next restart, and no node loses its link.
    RotateCa {
        /// Where the coordinator keeps its CA.
        #[arg(long, env = "DROVER_NAMESPACE", default_value = "drover")]
        namespace: String,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("dial").required(true).args(["agent_address", "agent_service"])))]
pub struct Run {
    /// The cluster's name, as EKS has it. It goes in the tags of every instance.
    #[arg(long, env = "DROVER_CLUSTER_NAME")]
    pub cluster_name: String,
    /// Where to keep the Lease and the agents' CA.
    #[arg(long, env = "DROVER_NAMESPACE", default_value = "drover")]
    pub namespace: String,
    /// The UDP address to listen on for agents.
    #[arg(long, env = "DROVER_AGENT_LISTEN", default_value = "0.0.0.0:7443")]
    pub agent_listen: SocketAddr,
    /// Where agents dial, from the host network of a node.
    #[arg(long, env = "DROVER_AGENT_ADDRESS", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub agent_address: Option<String>,
    /// Have agents dial this Service of the namespace: its load balancer, or else its cluster IP.
    #[arg(long, env = "DROVER_AGENT_SERVICE", value_name = "NAME")]
    pub agent_service: Option<String>,
    /// The pod that this runs in. While it leads, it has the label drover.dev/leader=true.
    #[arg(long, env = "DROVER_POD", value_name = "NAME")]
    pub pod: Option<String>,
    /// The address of /healthz, /readyz and /metrics.
    #[arg(long, env = "DROVER_HTTP_LISTEN", default_value = "0.0.0.0:8080")]
    pub http_listen: SocketAddr,
    /// The address of the web page, which has no log-in. `drover dashboard` finds its port.
    #[arg(long, env = "DROVER_DASHBOARD_LISTEN", default_value = "127.0.0.1:0")]
    pub dashboard_listen: SocketAddr,
    /// The SQS queue of interruption events. With {instance_id} in it, each node has its own.
    #[arg(long, env = "DROVER_QUEUE_URL")]
    pub queue_url: Option<String>,
    /// How long an instance has to become fit for pods before it is terminated.
    #[arg(long, env = "DROVER_START_TIMEOUT", default_value = "15m")]
    pub start_timeout: drover_api::Duration,
    /// This coordinator's name in the Lease and in Events, which no other may share [default: the
    /// pod's name, or else the host's name and the HTTP address].
    #[arg(long, env = "DROVER_IDENTITY")]
    pub identity: Option<String>,
    /// The instance profile for classes that name neither a profile nor a role.
    #[arg(long, env = "DROVER_DEFAULT_INSTANCE_PROFILE")]
    pub default_instance_profile: Option<String>,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
#[command(next_help_heading = "What nodes are told of the cluster (asked of EKS unless given)")]
pub struct Cluster {
    /// The API server's URL, as nodes reach it.
    #[arg(long, env = "DROVER_CLUSTER_ENDPOINT")]
    pub cluster_endpoint: Option<String>,
    /// The API server's CA, as PEM or as base64 of PEM.
    #[arg(long, env = "DROVER_CLUSTER_CA_BUNDLE", allow_hyphen_values = true)]
    pub cluster_ca_bundle: Option<String>,
    /// The range of Service addresses.
    #[arg(long, env = "DROVER_SERVICE_CIDR")]
    pub service_cidr: Option<String>,
    /// The version that image aliases resolve for, such as 1.34.
    #[arg(long, env = "DROVER_KUBERNETES_VERSION")]
    pub kubernetes_version: Option<String>,
}

impl Run {
    pub fn cloud_settings(&self) -> drover_aws::Settings {
        drover_aws::Settings {
            cluster_name: self.cluster_name.clone(),
            endpoint: self.cluster.cluster_endpoint.clone(),
            ca_bundle: self.cluster.cluster_ca_bundle.clone(),
            service_cidr: self.cluster.service_cidr.clone(),
            version: self.cluster.kubernetes_version.clone(),
            default_instance_profile: self.default_instance_profile.clone(),
        }
    }
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let parts = text.rsplit_once(':').filter(|(host, port)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    });
    parts.map(|_| text.to_owned()).ok_or("write a host and a port, such as 10.100.0.20:7443")
}
