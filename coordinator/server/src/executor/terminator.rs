//! Terminates instances, many to a call.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use drover_cloud::provider::{Change, CloudProvider};
use tokio::sync::{mpsc, oneshot};

const QUEUE: usize = 256;

/// The actions of one round come within this, and share a call.
const GATHER: Duration = Duration::from_millis(100);

type Request = (String, oneshot::Sender<Result<(), drover_cloud::provider::Error>>);

pub struct Terminator(mpsc::Sender<Request>);

impl Terminator {
    /// Returns the future that makes the calls, too.
    pub fn new(cloud: Arc<dyn CloudProvider>) -> (Self, impl Future<Output = ()>) {
        let (sender, mut queue) = mpsc::channel::<Request>(QUEUE);
        let serve = async move {
            while let Some(first) = queue.recv().await {
                tokio::time::sleep(GATHER).await;
                let more = std::iter::from_fn(|| queue.try_recv().ok());
                // A request whose action has timed out rests on checks that are too old.
                let wanted =
                    std::iter::once(first).chain(more).filter(|(_, reply)| !reply.is_closed());
                let (ids, replies): (Vec<_>, Vec<_>) = wanted.unzip();
                for ((_, outcome), reply) in
                    cloud.change(Change::Terminate, &ids).await.into_iter().zip(replies)
                {
                    reply.send(outcome).ok();
                }
            }
        };
        (Self(sender), serve)
    }

    pub async fn terminate(&self, instance: &str) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.0.send((instance.to_owned(), reply)).await.context("the coordinator is stopping")?;
        Ok(outcome.await.context("the coordinator is stopping")??)
    }
}
