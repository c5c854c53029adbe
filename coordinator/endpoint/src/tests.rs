//! The endpoint over real QUIC on loopback, with scripted agents and a stand-in for STS.

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use drover_protocol::{
    AgentReply, AgentRequest, CoordinatorReply, CoordinatorRequest, NoticeKind, Orders, answer,
    ask,
    enrolment::{self, Proof},
    read_request,
    transport::Identity,
};
use quinn::Connection;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// Manages every instance but `i-foreign`, and AWS bears out state changes only.
#[derive(Clone, Default)]
struct Books(Arc<Mutex<Vec<Notice>>>);

impl Coordinator for Books {
    async fn admit(&self, applicant: &Applicant) -> Result<(), Reason> {
        let ours = self.manages(&applicant.instance_id).await?;
        ours.then_some(()).ok_or_else(|| "not ours".to_owned())
    }

    async fn manages(&self, instance: &InstanceId) -> Result<bool, Reason> {
        Ok(instance.as_str() != "i-foreign")
    }

    async fn verify(&self, notice: &Notice) -> Result<bool, Reason> {
        Ok(notice.kind == NoticeKind::StateChange)
    }

    async fn record(&self, notice: &Notice) -> Result<(), Reason> {
        if notice.instance_id.as_str() == "i-unwritable" {
            return Err("the API server is down".to_owned());
        }
        lock(&self.0).push(notice.clone());
        Ok(())
    }
}

/// Here a valid signature is the binding itself, and the access key is the instance's id.
async fn sts(headers: HeaderMap) -> (StatusCode, String) {
    let header = |name| headers[name].to_str().unwrap();
    let authorization = header("authorization");
    if !authorization
        .ends_with(&format!("x-drover-binding, Signature={}", header("x-drover-binding")))
    {
        let error =
            "<ErrorResponse><Error><Code>SignatureDoesNotMatch</Code></Error></ErrorResponse>";
        return (StatusCode::FORBIDDEN, error.to_owned());
    }
    let instance = authorization.split(['=', '/']).nth(1).unwrap();
    let result = format!(
        "<GetCallerIdentityResult><Arn>arn:aws:sts::1:assumed-role/node/{instance}</Arn></GetCallerIdentityResult>"
    );
    (StatusCode::OK, format!("<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>"))
}

struct Rig {
    endpoint: Endpoint<Books>,
    books: Books,
    authority: Authority,
}

/// An agent whose metadata service shows a spot notice and nothing else.
struct Scripted {
    connection: Connection,
    orders: watch::Receiver<Orders>,
    delivered: Arc<Mutex<Vec<Notice>>>,
}

impl Rig {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(sts))).into_future());
        let settings = Settings::new(
            "127.0.0.1:0".parse().unwrap(),
            "prod".into(),
            Sts { url, region: "r".into() },
        );
        let (authority, books) = (Authority::generate("prod").unwrap(), Books::default());
        let copy = Authority::from_pem(authority.certificate_pem(), &authority.key_pem()).unwrap();
        Self { endpoint: Endpoint::bind(settings, copy, books.clone()).unwrap(), books, authority }
    }

    async fn dial(&self, identity: Option<&Identity>) -> Connection {
        let client = quinn::Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
        let config = transport::client_config(self.authority.certificate_pem(), identity).unwrap();
        let address = self.endpoint.local_addr().unwrap();
        client.connect_with(config, address, transport::SERVER_NAME).unwrap().await.unwrap()
    }

    async fn enrol(
        &self,
        instance: &str,
        binding: impl Fn(&str) -> String,
    ) -> Result<Identity, Reason> {
        let key = rcgen::KeyPair::generate().unwrap();
        let csr =
            rcgen::CertificateParams::default().serialize_request(&key).unwrap().pem().unwrap();
        let proof = Proof {
            access_key_id: instance.into(),
            date: "20300601T080000Z".into(),
            session_token: None,
            signature: binding(&csr),
        };
        match ask(&self.dial(None).await, &AgentRequest::Enrol { csr, proof }, PATIENCE)
            .await
            .unwrap()
        {
            CoordinatorReply::Enrolled { certificate, .. } => {
                Ok(Identity { certificate, key: key.serialize_pem() })
            }
            CoordinatorReply::Refused { reason } => Err(reason),
            other => panic!("{other:?}"),
        }
    }

    async fn agent(&self, instance: &str) -> Scripted {
        let identity = self.enrol(instance, for_prod).await.unwrap();
        let (sender, orders) = watch::channel(Orders::default());
        let agent = Scripted {
            connection: self.dial(Some(&identity)).await,
            orders,
            delivered: Arc::default(),
        };
        let (connection, delivered) = (agent.connection.clone(), agent.delivered.clone());
        tokio::spawn(async move {
            while let Ok((send, receive)) = connection.accept_bi().await {
                let mut reply = AgentReply::Accepted;
                match read_request(receive).await {
                    Ok(CoordinatorRequest::Orders(orders)) => drop(sender.send_replace(orders)),
                    Ok(CoordinatorRequest::Deliver { notice }) => lock(&delivered).push(notice),
                    Ok(CoordinatorRequest::Confirm { notice })
                        if notice.kind == NoticeKind::SpotInterruption =>
                    {
                        reply = AgentReply::Confirmed { notice: Box::new(notice) };
                    }
                    _ => reply = AgentReply::Unconfirmed,
                }
                let _ = answer(send, &reply).await;
            }
        });
        assert_eq!(agent.report(Vec::new()).await, CoordinatorReply::Accepted);
        agent
    }

    fn recorded(&self) -> Vec<String> {
        lock(&self.books.0).iter().map(Notice::to_string).collect()
    }

    fn readers(&self) -> Vec<String> {
        let agents = self.endpoint.agents().into_iter();
        agents.filter(|(_, agent)| agent.reads_queue).map(|(id, _)| id.to_string()).collect()
    }
}

impl Scripted {
    async fn report(&self, notices: Vec<Notice>) -> CoordinatorReply {
        let status =
            AgentStatus { notices, shared_queue: Some("q".into()), ..AgentStatus::default() };
        ask(&self.connection, &AgentRequest::Status(Box::new(status)), PATIENCE).await.unwrap()
    }

    async fn relay(&self, kind: NoticeKind, instance: &str) -> Disposition {
        match ask(
            &self.connection,
            &AgentRequest::Relay { notice: Box::new(notice(kind, instance)) },
            PATIENCE,
        )
        .await
        {
            Ok(CoordinatorReply::Relayed { disposition }) => disposition,
            other => panic!("{other:?}"),
        }
    }

    async fn orders_when(&mut self, wanted: impl Fn(&Orders) -> bool) -> Orders {
        tokio::time::timeout(PATIENCE, self.orders.wait_for(wanted)).await.unwrap().unwrap().clone()
    }
}

fn for_prod(csr: &str) -> String {
    enrolment::binding("prod", csr)
}

fn notice(kind: NoticeKind, instance: &str) -> Notice {
    Notice::new(kind, instance.parse().unwrap())
}

#[tokio::test]
async fn a_proof_is_good_only_for_its_cluster_its_key_and_an_admitted_instance() {
    let rig = Rig::start().await;
    let other_cluster = rig.enrol("i-a", |csr| enrolment::binding("staging", csr)).await;
    let other_key = rig.enrol("i-a", |_| for_prod("another request")).await;
    for refusal in [other_cluster, other_key] {
        assert!(refusal.err().unwrap().contains("SignatureDoesNotMatch"));
    }
    assert_eq!(rig.enrol("i-foreign", for_prod).await.err().unwrap(), "not ours");
    assert!(rig.enrol("i-a", for_prod).await.is_ok());
}

#[tokio::test]
async fn a_stranger_a_foreign_certificate_or_a_bad_frame_costs_only_its_own_connection() {
    let rig = Rig::start().await;
    let (good, garbled) = (rig.agent("i-good").await, rig.agent("i-garbled").await);
    let foreign = Rig::start().await.enrol("i-a", for_prod).await.unwrap();
    for connection in [rig.dial(None).await, rig.dial(Some(&foreign)).await] {
        let reply =
            ask::<CoordinatorReply>(&connection, &AgentRequest::Status(Box::default()), PATIENCE)
                .await;
        assert!(reply.is_err(), "{reply:?}");
    }
    let (mut stream, _reply) = garbled.connection.open_bi().await.unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
    assert!(garbled.connection.closed().await.to_string().contains("over the limit"));

    let newer = BTreeMap::from([("type", "defragment")]);
    assert_eq!(
        ask::<CoordinatorReply>(&good.connection, &newer, PATIENCE).await.unwrap(),
        CoordinatorReply::Unknown
    );
    assert_eq!(good.report(Vec::new()).await, CoordinatorReply::Accepted);
    assert!(!rig.endpoint.agents().contains_key(&"i-a".parse().unwrap()));
}

#[tokio::test]
async fn an_agent_speaks_only_for_its_own_node() {
    let rig = Rig::start().await;
    let agent = rig.agent("i-a").await;
    let reply = agent.report(vec![notice(NoticeKind::SpotInterruption, "i-b")]).await;
    assert_eq!(reply, CoordinatorReply::Refused { reason: "i-a may not speak for i-b".into() });
    for _ in 0..2 {
        assert_eq!(
            agent.report(vec![notice(NoticeKind::SpotInterruption, "i-a")]).await,
            CoordinatorReply::Accepted
        );
    }
    assert_eq!(rig.recorded(), ["spot-interruption of i-a"]);
}

#[tokio::test]
async fn a_relayed_claim_counts_only_when_its_instance_or_aws_bears_it_out() {
    let rig = Rig::start().await;
    let (reader, target) = (rig.agent("i-reader").await, rig.agent("i-target").await);
    for (kind, instance, expected) in [
        (NoticeKind::AsgTerminate, "i-target", Disposition::Unconfirmed),
        (NoticeKind::SpotInterruption, "i-agentless", Disposition::Unconfirmed),
        (NoticeKind::StateChange, "i-foreign", Disposition::Foreign),
        (NoticeKind::StateChange, "i-unwritable", Disposition::Retry),
        (NoticeKind::SpotInterruption, "i-target", Disposition::Recorded),
        (NoticeKind::StateChange, "i-target", Disposition::Recorded),
    ] {
        assert_eq!(reader.relay(kind, instance).await, expected, "{kind} of {instance}");
    }
    assert_eq!(rig.recorded(), ["spot-interruption of i-target", "state-change of i-target"]);
    assert_eq!(*lock(&target.delivered), [notice(NoticeKind::StateChange, "i-target")]);
}

#[tokio::test]
async fn what_the_coordinator_reads_itself_needs_no_confirmation() {
    let rig = Rig::start().await;
    let target = rig.agent("i-target").await;
    let warning = |instance| notice(NoticeKind::CapacityReservationInterruption, instance);
    assert_eq!(rig.endpoint.relay(warning("i-target")).await, Disposition::Recorded);
    assert_eq!(rig.endpoint.relay(warning("i-foreign")).await, Disposition::Foreign);
    assert_eq!(*lock(&target.delivered), [warning("i-target")]);
}

#[tokio::test]
async fn a_few_agents_read_the_queue_and_one_that_leaves_is_replaced() {
    let rig = Rig::start().await;
    let mut agents = Vec::new();
    for instance in ["i-e", "i-d", "i-c", "i-b", "i-a"] {
        agents.push(rig.agent(instance).await);
    }
    assert_eq!(rig.readers(), ["i-c", "i-d", "i-e"]);
    agents[0].connection.close(0u32.into(), b"");
    agents[4].orders_when(|orders| orders.read_queue).await;
    assert_eq!(rig.readers(), ["i-a", "i-c", "i-d"]);
}

#[tokio::test]
async fn a_valid_certificate_does_not_let_in_an_instance_that_is_no_longer_ours() {
    let rig = Rig::start().await;
    let key = rcgen::KeyPair::generate().unwrap();
    let csr = rcgen::CertificateParams::default().serialize_request(&key).unwrap().pem().unwrap();
    let request = rcgen::CertificateSigningRequestParams::from_pem(&csr).unwrap();
    let certificate =
        rig.authority.certify(&"i-foreign".parse().unwrap(), &request, PATIENCE * 10).unwrap();
    let connection = rig.dial(Some(&Identity { certificate, key: key.serialize_pem() })).await;
    assert!(connection.closed().await.to_string().contains("not ours"));
}
