//! EKS, which describes the sandbox's own control plane and the nodes' access entry.

use axum::http::Method;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::account::Account;
use super::wire::{Params, Refusal, Reply};
use super::{ACCOUNT, CLUSTER, Mistake, NODE_ROLE, REGION};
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
        Some(name) if request.method == Method::GET => match name.split_once("/access-entries/") {
            Some((name, principal)) => (
                "DescribeAccessEntry".into(),
                json!({"name": name, "principalArn": form_urlencoded::parse(principal.as_bytes()).next().map(|it| it.0)}),
            ),
            None => ("DescribeCluster".into(), json!({"name": name})),
        },
        _ => (format!("{} {}", request.method, request.uri.path()), Value::Null),
    }
}

pub(super) fn handle(account: &Account, action: &str, params: &Value) -> Reply {
    let name = params["name"].text();
    if !["DescribeCluster", "DescribeAccessEntry"].contains(&action) {
        return Err(Refusal::unknown_action(action));
    }
    if name != CLUSTER {
        return Err(Refusal::new(
            "ResourceNotFoundException",
            format!("No cluster found for name: {name}."),
        ));
    }
    if action == "DescribeAccessEntry" {
        let nodes = format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}");
        if params["principalArn"] != nodes || account.has(Mistake::NoAccessEntry) {
            return Err(Refusal::new("ResourceNotFoundException", "The principal has no entry."));
        }
        return Ok(json!({"accessEntry": {"principalArn": nodes, "type": "EC2_LINUX"}}));
    }
    Ok(json!({"cluster": {
        "name": name,
        "arn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{name}"),
        "status": "ACTIVE",
        "zonalShiftConfig": {"enabled": true},
        "version": account.cluster.version,
        "endpoint": account.cluster.endpoint,
        "certificateAuthority": {"data": BASE64_STANDARD.encode(&account.cluster.ca_pem)},
        "accessConfig": {"authenticationMode": "API_AND_CONFIG_MAP"},
        "resourcesVpcConfig": {
            "vpcId": account.network.vpc_id,
            "clusterSecurityGroupId": account.network.cluster_security_group(),
            "endpointPrivateAccess": true,
        },
        "kubernetesNetworkConfig": {"ipFamily": "ipv4", "serviceIpv4Cidr": SERVICE_CIDR},
    }}))
}
