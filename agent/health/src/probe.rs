//! What a probe is, and how one that may block is kept off the agent's only thread.

use std::{thread, time::Duration};

use tokio::{sync::oneshot, time};

use crate::observation::Observation;

pub(crate) trait Probe: Send + 'static {
    /// Returns within a deadline, whatever the machine does.
    fn look(&mut self) -> impl Future<Output = Observation> + Send;

    /// Whether the last look left something unread.
    fn is_behind(&self) -> bool {
        false
    }

    /// Returns when it is time to look again.
    fn rest(&mut self, interval: Duration) -> impl Future<Output = ()> + Send {
        time::sleep(interval)
    }
}

type Look = Box<dyn FnMut() -> Observation + Send>;

/// Runs a look that can hang in a driver or on a dead disk. It never has more than one thread.
pub(crate) struct Blocking {
    idle: Option<Look>,
    running: Option<oneshot::Receiver<(Look, Observation)>>,
    timeout: Duration,
}

impl Blocking {
    pub(crate) fn new(
        timeout: Duration,
        look: impl FnMut() -> Observation + Send + 'static,
    ) -> Self {
        Self { idle: Some(Box::new(look)), running: None, timeout }
    }
}

impl Probe for Blocking {
    async fn look(&mut self) -> Observation {
        if self.idle.is_some() {
            let (hand_over, taken) = oneshot::channel::<Look>();
            let (finish, finished) = oneshot::channel();
            // Not tokio's pool: a runtime waits for those threads when it shuts down.
            let spawned = thread::Builder::new().spawn(move || {
                if let Ok(mut look) = taken.blocking_recv() {
                    let seen = look();
                    finish.send((look, seen)).ok();
                }
            });
            if let Err(error) = spawned {
                return Observation::cannot_probe(format!("cannot start a thread: {error}"));
            }
            self.idle = self.idle.take().and_then(|look| hand_over.send(look).err());
            self.running = Some(finished);
        }
        let crashed = || Observation::cannot_probe("the probe crashed; restart drover-agent");
        let Some(running) = &mut self.running else {
            return crashed();
        };
        let Ok(result) = time::timeout(self.timeout, running).await else {
            return Observation::cannot_probe(format!(
                "the kernel has not answered in {:?}",
                self.timeout
            ));
        };
        self.running = None;
        let Ok((look, seen)) = result else {
            return crashed();
        };
        self.idle = Some(look);
        seen
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_hung_look_is_reported_is_not_started_again_and_recovers() {
        let (release, released) = mpsc::channel();
        let mut probe = Blocking::new(Duration::from_millis(10), move || {
            released.recv().unwrap();
            Observation::default()
        });
        for _ in 0..3 {
            assert!(probe.look().await.blind[0].why.contains("has not answered"));
        }
        release.send(()).unwrap();
        probe.timeout = Duration::from_secs(60);
        assert!(probe.look().await.blind.is_empty());
    }
}
