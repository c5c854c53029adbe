//! A rig in which the real drover binaries run against a real Kubernetes control plane.
//!
//! Only two things stand in: AWS, as a wire-level server ([`Aws`]), and the kubelet. A [`Sandbox`]
//! is all of it together; [`ControlPlane`] and [`Aws`] also start alone. Everything listens on
//! loopback, no child process outlives its owner, and no product code knows that it is here.

mod aws;
mod cluster;
mod eks;
mod folder;
mod manifests;
mod moto;
mod nodes;
mod process;
mod sandbox;
mod settings;
mod tools;
mod wait;

pub use aws::{
    ACCOUNT, ALWAYS, Aws, CLUSTER, Call, GROUP, Hook, Imds, Instance, LAUNCH_HOOK, Launch, Mistake,
    NODE_ROLE, Offerings, REGION, SPOT_NOTICE, State, TERMINATE_HOOK, Tags, Via, ZONES,
};
pub use cluster::{ControlPlane, has_condition, is_running};
pub use drover_machine::GpuFault;
pub use manifests::{NODE_CLASS, deployment};
pub use moto::Moto;
pub use nodes::{ADD_ON, AddOn, GpuDefect, NEVER_READY, STOP_SECONDS};
pub use process::{Process, free_port, isolated_command};
pub use sandbox::{NAMESPACE, Sandbox};
pub use settings::Settings;
pub use tools::{cache_folder, drover_binary, third_party};
pub use wait::{PATIENCE, holds_for, wait_for, wait_within};

/// A client for plain HTTP on loopback, which ignores the caller's proxy and trusts no TLS server.
pub fn http_client() -> anyhow::Result<reqwest::Client> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, and this client speaks no TLS"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()?)
}
