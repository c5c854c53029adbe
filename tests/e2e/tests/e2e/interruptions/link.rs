//! Real agents against the real endpoint, with the test in the coordinator's place so that it
//! is never itself the one to read the queue.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use drover_endpoint::{Applicant, Authority, Coordinator, Endpoint, Reason};
use drover_protocol::{InstanceId, Notice, NoticeKind, enrolment::Sts};
use drover_sandbox::{ACCOUNT, CLUSTER, NODE_ROLE, REGION, Via, free_port, holds_for};

use super::*;

/// Admits the sandbox's nodes, and never gets AWS to confirm anything.
#[derive(Clone, Default)]
struct Books(Arc<Mutex<Vec<Notice>>>);

impl Coordinator for Books {
    async fn admit(&self, applicant: &Applicant) -> Result<(), Reason> {
        match &applicant.caller {
            Some(caller) if caller.account != ACCOUNT || caller.role != NODE_ROLE => {
                Err(format!("{caller:?}"))
            }
            _ => Ok(()),
        }
    }

    async fn manages(&self, _: &InstanceId) -> Result<bool, Reason> {
        Ok(false)
    }

    async fn verify(&self, _: &Notice) -> Result<bool, Reason> {
        Ok(false)
    }

    async fn record(&self, notice: &Notice) -> Result<(), Reason> {
        self.0.lock().map_err(|error| error.to_string())?.push(notice.clone());
        Ok(())
    }
}

struct Stage {
    sandbox: Rig,
    settings: drover_endpoint::Settings,
    authority: Authority,
    books: Books,
}

impl Stage {
    async fn start() -> Result<Self> {
        let (authority, address) =
            (Authority::generate(CLUSTER)?, format!("127.0.0.1:{}", free_port()?));
        let config = format!(
            "coordinator = {{address = {address:?}, ca = {:?}}}",
            authority.certificate_pem()
        );
        let sandbox = drover_e2e::start(no_coordinator(&config)).await?;
        let sts = Sts { url: sandbox.aws.url().to_owned(), region: REGION.to_owned() };
        let mut settings =
            drover_endpoint::Settings::new(address.parse()?, CLUSTER.to_owned(), sts);
        settings.queue_readers = 1;
        Ok(Self { sandbox, settings, authority, books: Books::default() })
    }

    async fn listen(&self) -> Result<Endpoint<Books>> {
        let bind = async || {
            let authority =
                Authority::from_pem(self.authority.certificate_pem(), &self.authority.key_pem())?;
            Ok(Endpoint::bind(self.settings.clone(), authority, self.books.clone())?)
        };
        self.sandbox.wait_for("the port to be free", bind).await
    }

    async fn status(
        &self,
        endpoint: &Endpoint<Books>,
        node: &Instance,
        wanted: impl Fn(&drover_endpoint::Agent) -> bool,
    ) -> Result<drover_endpoint::Agent> {
        let check = async || match endpoint.agents().remove(&node.id.parse()?) {
            Some(agent) if wanted(&agent) => Ok(agent),
            other => anyhow::bail!("it is {other:?}"),
        };
        self.sandbox.wait_for("an agent's status", check).await
    }

    async fn records(&self, node: &Instance, kind: NoticeKind) -> Result<()> {
        let check = async || {
            let recorded = self.books.0.lock().map(|all| all.clone()).unwrap_or_default();
            ensure!(
                recorded.iter().any(|it| it.kind == kind && it.instance_id.as_str() == node.id),
                "{recorded:?}"
            );
            Ok(())
        };
        self.sandbox.wait_for(&format!("a record of the {kind}"), check).await
    }
}

#[tokio::test]
async fn the_elected_reader_relays_and_only_a_confirmed_claim_evicts() -> Result<()> {
    let stage = Stage::start().await?;
    let (sandbox, endpoint) = (&stage.sandbox, stage.listen().await?);
    let reader = busy_node(sandbox).await?;
    stage.status(&endpoint, &reader, |agent| agent.reads_queue).await?;
    let (target, slandered) = tokio::try_join!(busy_node(sandbox), busy_node(sandbox))?;
    for node in [&target, &slandered] {
        stage
            .status(&endpoint, node, |agent| agent.status.generation > 0 && !agent.reads_queue)
            .await?;
    }

    // The hook's name is in the message alone, so completing it shows that the relay worked.
    sandbox.aws.lifecycle_hook(&target.id, Via::Both)?;
    stage.records(&target, NoticeKind::AsgTerminate).await?;
    let completed = async || {
        ensure!(sandbox.aws.hook(&target.id)?.result.is_some(), "it still waits");
        Ok(())
    };
    sandbox.wait_for("the relayed hook to be completed", completed).await?;

    let warning =
        ec2_event("EC2 Spot Instance Interruption Warning", &slandered.id, jiff::Timestamp::now());
    sandbox.aws.send_message(&warning);
    holds_for(Duration::from_secs(4), "the claim evicts nothing", async || {
        is_untouched(sandbox, &slandered.id).await
    })
    .await?;
    sandbox.aws.spot_notice(&slandered.id, Via::Imds, Duration::from_secs(900))?;
    is_drained(sandbox, &slandered).await?;
    // The `terminated` of an instance that has gone is dropped too, after its allowance.
    queue_empties(sandbox).await?;
    stage.sandbox.finish()
}

#[tokio::test]
async fn an_agent_drains_alone_and_tells_the_coordinator_when_it_comes_back() -> Result<()> {
    let stage = Stage::start().await?;
    let (sandbox, first) = (&stage.sandbox, stage.listen().await?);
    let node = busy_node(sandbox).await?;
    stage.status(&first, &node, |_| true).await?;
    first.close().await;
    drop(first);

    sandbox.aws.spot_notice(&node.id, Via::Queue, Duration::from_secs(900))?;
    is_drained(sandbox, &node).await?;
    let _second = stage.listen().await?;
    stage.records(&node, NoticeKind::SpotInterruption).await?;
    ensure!(sandbox.aws.calls("GetCallerIdentity").len() == 1, "it enrolled again");
    stage.sandbox.finish()
}

#[tokio::test]
async fn a_certificate_is_renewed_and_one_that_expires_in_an_outage_is_replaced() -> Result<()> {
    let mut stage = Stage::start().await?;
    stage.settings.certificate_lifetime = Duration::from_secs(8);
    let (sandbox, endpoint) = (&stage.sandbox, stage.listen().await?);
    let node = busy_node(sandbox).await?;
    let renewed = |_: &_| sandbox.aws.calls("GetCallerIdentity").len() >= 2;
    stage.status(&endpoint, &node, renewed).await?;

    endpoint.close().await;
    drop(endpoint);
    let outage = stage.settings.certificate_lifetime + Duration::from_secs(1);
    holds_for(outage, "the node stays in service", async || {
        becomes(sandbox, &node, false, false).await
    })
    .await?;
    stage.status(&stage.listen().await?, &node, |_| true).await?;
    stage.sandbox.finish()
}
