//! EKS `DescribeCluster`, which describes the sandbox's own control plane.

use axum::http::Method;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::account::Account;
use super::wire::{Params, Refusal, Reply};
use super::{ACCOUNT, CLUSTER, REGION};
use crate::cluster::SERVICE_CIDR;

/// What a node must be told in order to join.
#[derive(Clone)]
pub(crate) struct ClusterFacts {
    pub(crate) endpoint: String,
    pub(crate) ca_pem: String,
    /// Such as `1.34`.
    pub(crate) version: String,
}

pub(super) fn route(request: &Parts) -> (String, Value) {
    match request.uri.path().strip_prefix("/clusters/") {
        Some(name) if request.method == Method::GET => {
            ("DescribeCluster".into(), json!({"name": name}))
        }
        _ => (format!("{} {}", request.method, request.uri.path()), Value::Null),
    }
}

pub(super) fn handle(account: &Account, action: &str, params: &Value) -> Reply {
    let name = params["name"].text();
    if action != "DescribeCluster" {
        return Err(Refusal::unknown_action(action));
    }
    if name != CLUSTER {
        return Err(Refusal::new(
            "ResourceNotFoundException",
            format!("No cluster found for name: {name}."),
        ));
    }
    Ok(json!({"cluster": {
        "name": name,
        "arn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{name}"),
        "status": "ACTIVE",
        "zonalShiftConfig": {"enabled": true},
        "version": account.cluster.version,
        "endpoint": account.cluster.endpoint,
        "certificateAuthority": {"data": BASE64_STANDARD.encode(&account.cluster.ca_pem)},
        "resourcesVpcConfig": {"clusterSecurityGroupId": account.network.cluster_security_group()},
        "kubernetesNetworkConfig": {"ipFamily": "ipv4", "serviceIpv4Cidr": SERVICE_CIDR},
    }}))
}
