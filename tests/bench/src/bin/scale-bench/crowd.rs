//! Thousands of agents in one process. Each has its own address, socket, certificate and QUIC
//! connection, and dials again as the real agent does. They skip enrolment.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_protocol::report::{Area, AreaHealth, Report, State};
use drover_protocol::transport::{self, DIAL_TIMEOUT, FIRST_RETRY, Identity, LAST_RETRY};
use drover_protocol::{
    AgentReply, AgentRequest, AgentStatus, CoordinatorReply, CoordinatorRequest, answer, ask,
    read_request,
};
use drover_sandbox::{NAMESPACE, Sandbox, wait_within};
use k8s_openapi::api::core::v1::Secret;
use quinn::{Connection, Endpoint, EndpointConfig, TokioRuntime};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

const REPORT_EVERY: Duration = Duration::from_secs(10);

pub struct Crowd {
    counts: Arc<Counts>,
    size: usize,
    /// A thread of their own, so that their handshakes do not hold up the rest of the rig.
    runtime: Option<Runtime>,
}

#[derive(Default)]
struct Counts {
    sent: AtomicUsize,
    lost: AtomicUsize,
    /// Each wait begins a round, in which every agent is counted once.
    round: AtomicU32,
    acknowledged: AtomicUsize,
}

impl Crowd {
    pub async fn start(sandbox: &Sandbox, instances: &[String]) -> Result<Self> {
        let secret = kube::Api::<Secret>::namespaced(sandbox.cluster.client(), NAMESPACE)
            .get("drover-ca")
            .await?;
        let part = |key: &str| {
            let bytes = secret
                .data
                .as_ref()
                .and_then(|data| data.get(key))
                .context("the CA is incomplete")?;
            anyhow::Ok(String::from_utf8(bytes.0.clone())?)
        };
        let (ca, coordinator) = (part("tls.crt")?, sandbox.agent_address().parse()?);
        let issuer = Issuer::from_ca_cert_pem(&ca, KeyPair::from_pem(&part("tls.key")?)?)?;
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let handle = runtime.handle().clone();
        let crowd = Self { counts: Arc::default(), size: instances.len(), runtime: Some(runtime) };
        let _entered = handle.enter();
        for (id, address) in instances.iter().zip(Ipv4Addr::new(127, 1, 0, 1).to_bits()..) {
            let (key, mut params) = (
                KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
                CertificateParams::default(),
            );
            params.distinguished_name.push(DnType::CommonName, id);
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
            let identity = Identity {
                certificate: params.signed_by(&key, &issuer)?.pem(),
                key: key.serialize_pem(),
            };
            let socket = UdpSocket::bind((Ipv4Addr::from_bits(address), 0))?;
            // The smallest packets, as an endpoint's buffers grow with them.
            let mut config = EndpointConfig::default();
            config.max_udp_payload_size(1200)?;
            let mut endpoint = Endpoint::new(config, None, socket, Arc::new(TokioRuntime))?;
            endpoint.set_default_client_config(transport::client_config(&ca, Some(&identity))?);
            tokio::spawn(keep_link(endpoint, coordinator, status(id), Arc::clone(&crowd.counts)));
        }
        Ok(crowd)
    }

    /// How many have been sent, and how many of them got no acknowledgement.
    pub fn reports(&self) -> (usize, usize) {
        (self.counts.sent.load(Relaxed), self.counts.lost.load(Relaxed))
    }

    pub async fn wait_until_all_acknowledged(&self, limit: Duration) -> Result<()> {
        self.counts.acknowledged.store(0, Relaxed);
        self.counts.round.fetch_add(1, Relaxed);
        let all = async || {
            let count = self.counts.acknowledged.load(Relaxed);
            ensure!(count == self.size, "{count} have been");
            Ok(())
        };
        wait_within(limit, "every agent to be acknowledged", all).await
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn status(id: &str) -> AgentRequest {
    let areas = [
        Area::Kernel,
        Area::Storage,
        Area::Memory,
        Area::Kubelet,
        Area::ContainerRuntime,
        Area::Clock,
    ];
    let areas = areas
        .map(|area| AreaHealth { area, state: State::Healthy, ..AreaHealth::default() })
        .into();
    let report = Report { boot_id: id.to_owned(), checked: true, areas, ..Report::default() };
    AgentRequest::Status(Box::new(AgentStatus {
        node_name: Some(id.to_owned()),
        shared_queue: Some("queue".to_owned()),
        report,
        ..AgentStatus::default()
    }))
}

async fn keep_link(
    endpoint: Endpoint,
    coordinator: SocketAddr,
    status: AgentRequest,
    counts: Arc<Counts>,
) {
    let (mut ceiling, mut counted_in) = (FIRST_RETRY, 0);
    loop {
        let dial =
            async { anyhow::Ok(endpoint.connect(coordinator, transport::SERVER_NAME)?.await?) };
        if let Ok(Ok(connection)) = timeout(DIAL_TIMEOUT, dial).await {
            let report = async {
                loop {
                    counts.sent.fetch_add(1, Relaxed);
                    let Ok(CoordinatorReply::Accepted) =
                        ask(&connection, &status, REPORT_EVERY).await
                    else {
                        return;
                    };
                    let round = counts.round.load(Relaxed);
                    counts.acknowledged.fetch_add(usize::from(counted_in != round), Relaxed);
                    (ceiling, counted_in) = (FIRST_RETRY, round);
                    sleep(REPORT_EVERY).await;
                }
            };
            tokio::select! { () = report => {}, _ = take_orders(&connection) => {} }
        }
        counts.lost.fetch_add(1, Relaxed);
        sleep(ceiling.mul_f64(fastrand::f64())).await;
        ceiling = (ceiling * 2).min(LAST_RETRY);
    }
}

async fn take_orders(connection: &Connection) -> Result<()> {
    loop {
        let (send, receive) = connection.accept_bi().await?;
        read_request::<CoordinatorRequest>(receive).await?;
        answer(send, &AgentReply::Accepted).await?;
    }
}
