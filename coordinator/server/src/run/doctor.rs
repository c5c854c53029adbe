//! The coordinator's part of `drover doctor`, which has to be done with its credentials.

use std::sync::Arc;

use anyhow::{Context, Result};
use drover_aws::{AgentSettings, Cloud, Installation};
use drover_cloud::doctor::{Check, Finding};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use kube::Api;

use super::flags::Run;
use crate::context::Coordinator;

pub struct Doctor {
    coordinator: Arc<Coordinator>,
    cloud: Cloud,
    agent: AgentSettings,
    namespace: String,
    /// Its pod and the Service that agents dial, if it has both.
    route: Option<(String, String)>,
    agent_port: u16,
}

impl Doctor {
    pub fn new(
        coordinator: Arc<Coordinator>,
        cloud: Cloud,
        agent: AgentSettings,
        flags: &Run,
    ) -> Self {
        let route = flags.pod.clone().zip(flags.agent_service.clone());
        Self {
            coordinator,
            cloud,
            agent,
            namespace: flags.namespace.clone(),
            route,
            agent_port: flags.agent_listen.port(),
        }
    }

    pub async fn examine(&self) -> Vec<Check> {
        match self.installation().await {
            Ok(installation) => self.cloud.doctor(&installation).await,
            Err(error) => vec![Check::new(
                "AWS",
                [Finding::failed(
                    format!("not checked: {error:#}"),
                    "upgrade the chart, which has the coordinator's rights",
                )],
            )],
        }
    }

    async fn installation(&self) -> Result<Installation> {
        let aws_auth = Api::<ConfigMap>::namespaced(self.coordinator.kube.clone(), "kube-system")
            .get_opt("aws-auth")
            .await;
        let mapped_roles = aws_auth
            .context("cannot read aws-auth")?
            .and_then(|it| it.data?.remove("mapRoles"))
            .unwrap_or_default();
        let agent_endpoint = self.own_instance().await?.map(|it| (it, self.agent_port));
        let state = self.coordinator.cache.read();
        Ok(Installation {
            classes: state.classes.iter().map(|it| it.0.clone()).collect(),
            pools: state.pools.iter().map(|it| (**it).clone()).collect(),
            agent: self.agent.clone(),
            agent_endpoint,
            mapped_roles,
        })
    }

    /// `None` unless the packets of agents come straight to it.
    async fn own_instance(&self) -> Result<Option<String>> {
        let Some((pod, service)) = &self.route else { return Ok(None) };
        let (kube, namespace) = (&self.coordinator.kube, &self.namespace);
        let service = Api::<Service>::namespaced(kube.clone(), namespace).get(service).await?;
        if service.spec.and_then(|it| it.type_).is_some_and(|it| it == "LoadBalancer") {
            return Ok(None);
        }
        let pod = Api::<Pod>::namespaced(kube.clone(), namespace).get(pod).await?;
        let state = self.coordinator.cache.read();
        Ok(pod.spec.and_then(|it| Some(state.nodes.named(&it.node_name?)?.instance()?.to_owned())))
    }
}
