//! The Service that agents dial. It selects a label which only the leader's pod has.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use drover_api::labels::LEADER;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::flags::Run;
use crate::reply::classify;

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// A deposed leader's write can land late, and people edit labels.
const CHECK_EVERY: Duration = Duration::from_secs(30);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The `HOST:PORT` for user data. The caller limits the wait for a new load balancer.
pub async fn agent_address(client: &Client, flags: &Run) -> Result<String> {
    let Some(name) = &flags.agent_service else {
        return flags.agent_address.clone().context("give --agent-address or --agent-service");
    };
    let services = Api::<Service>::namespaced(client.clone(), &flags.namespace);
    loop {
        let described = || format!("the Service {}/{name}", flags.namespace);
        let service =
            services.get(name).await.with_context(|| format!("cannot read {}", described()))?;
        match address_of(&service).with_context(|| format!("agents cannot dial {}", described()))? {
            Some(address) => return Ok(address),
            None => info!("waiting for the load balancer of {}", described()),
        }
        sleep(RETRY_AFTER).await;
    }
}

/// Never the Service's DNS name, which a process on the host cannot resolve.
fn address_of(service: &Service) -> Result<Option<String>> {
    let spec = service.spec.clone().unwrap_or_default();
    let port = spec.ports.iter().flatten().find(|port| port.protocol.as_deref() == Some("UDP"));
    let port = u16::try_from(port.context("it has no UDP port; add one")?.port)?;
    let host = if spec.type_.as_deref() == Some("LoadBalancer") {
        let status = service.status.clone().and_then(|status| status.load_balancer);
        let ingress = status.and_then(|balancer| balancer.ingress);
        ingress.into_iter().flatten().find_map(|it| it.hostname.or(it.ip))
    } else {
        Some(
            spec.cluster_ip
                .filter(|ip| ip != "None")
                .context("it is headless; give it a cluster IP")?,
        )
    };
    Ok(host.map(|host| match host.parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) => format!("{host}:{port}"),
    }))
}

/// Keeps the label on `own`, and off every other pod.
pub async fn label_leader_pod(client: Client, namespace: String, own: String) {
    let pods = Api::<Pod>::namespaced(client, &namespace);
    loop {
        let outcome = timeout(REQUEST_TIMEOUT, move_label(&pods, &own)).await;
        match outcome.context("the API server did not answer").flatten() {
            Ok(()) => sleep(CHECK_EVERY).await,
            Err(error) => {
                warn!(
                    "cannot label the pod {own} as the leader's, so agents may not find it: {error:#}"
                );
                sleep(RETRY_AFTER).await;
            }
        }
    }
}

async fn move_label(pods: &Api<Pod>, own: &str) -> Result<()> {
    let labelled =
        pods.list_metadata(&ListParams::default().labels(&format!("{LEADER}=true"))).await?;
    let labelled: Vec<String> = labelled.iter().map(ResourceExt::name_any).collect();
    let set = async |pod: &str, value: Option<&str>| {
        let patch = Patch::Merge(json!({"metadata": {"labels": {LEADER: value}}}));
        pods.patch(pod, &PatchParams::default(), &patch).await
    };
    if !labelled.iter().any(|pod| pod == own) {
        set(own, Some("true")).await?;
    }
    for other in labelled.iter().filter(|pod| *pod != own) {
        classify(set(other, None).await)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn address(kind: &str, cluster_ip: &str, ingress: Value) -> Result<Option<String>> {
        let ports = json!([{"port": 80, "protocol": "TCP"}, {"port": 7443, "protocol": "UDP"}]);
        address_of(&serde_json::from_value(json!({
            "spec": {"type": kind, "clusterIP": cluster_ip, "ports": ports},
            "status": {"loadBalancer": {"ingress": ingress}},
        }))?)
    }

    #[test]
    fn agents_dial_the_cluster_ip_or_the_load_balancer_once_it_has_a_name() {
        for (kind, ip, ingress, expected) in [
            ("ClusterIP", "10.100.0.20", json!([]), Some("10.100.0.20:7443")),
            ("ClusterIP", "fd00::20", json!([]), Some("[fd00::20]:7443")),
            ("LoadBalancer", "10.100.0.20", json!([]), None),
            (
                "LoadBalancer",
                "10.100.0.20",
                json!([{"hostname": "nlb.test"}]),
                Some("nlb.test:7443"),
            ),
        ] {
            assert_eq!(address(kind, ip, ingress).unwrap().as_deref(), expected);
        }
        assert!(
            address("ClusterIP", "None", json!([])).unwrap_err().to_string().contains("headless")
        );
    }
}
