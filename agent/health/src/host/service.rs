//! The kubelet and containerd: whether they run, answer, and stay up.

use std::{error::Error, path::PathBuf, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    time::{Instant, timeout},
};

use super::Process;
use crate::{
    config::Config,
    observation::{Blind, Declared, Observation, Sign},
    probe::Probe,
    reason::{CONTAINERD_DOWN, CONTAINERD_RESTARTS, KUBELET_DOWN, KUBELET_RESTARTS, Reason},
    recent::Recent,
    root::Root,
};

const FREQUENT_RESTARTS: usize = 5;
/// HTTP/2's greeting and an empty SETTINGS frame. The kernel accepts a connection for a hung
/// server too; only a live one answers this.
const HTTP2_HELLO: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

enum Endpoint {
    Http { url: String, client: Option<reqwest::Client> },
    Grpc(PathBuf),
}

pub(crate) struct Service {
    name: &'static str,
    /// The setting that says where its endpoint is.
    setting: &'static str,
    down: Reason,
    restarting: Reason,
    endpoint: Endpoint,
    deadline: Duration,
    process: Process,
    pid: Option<u32>,
    restarts: Recent,
    /// Until it has, silence may only mean that it listens elsewhere.
    has_answered: bool,
}

impl Service {
    pub(crate) fn kubelet(config: &Config, root: &Root) -> Self {
        let endpoint = Endpoint::Http { url: config.kubelet_url.0.clone(), client: None };
        Self::new(
            config,
            root,
            &["kubelet"],
            "kubelet_url",
            endpoint,
            [KUBELET_DOWN, KUBELET_RESTARTS],
        )
    }

    pub(crate) fn containerd(config: &Config, root: &Root) -> Self {
        let endpoint = Endpoint::Grpc(root.path(&config.containerd_socket));
        Self::new(
            config,
            root,
            &["containerd"],
            "containerd_socket",
            endpoint,
            [CONTAINERD_DOWN, CONTAINERD_RESTARTS],
        )
    }

    fn new(
        config: &Config,
        root: &Root,
        name: &'static [&str; 1],
        setting: &'static str,
        endpoint: Endpoint,
        [down, restarting]: [Reason; 2],
    ) -> Self {
        Self {
            name: name[0],
            setting,
            down,
            restarting,
            endpoint,
            deadline: config.timeout.0,
            process: Process::new(root, name).outside_pods(),
            pid: None,
            restarts: Recent::new(FREQUENT_RESTARTS),
            has_answered: false,
        }
    }

    /// What is wrong, if anything. An error is why that cannot be told.
    async fn complaint(&mut self) -> Result<Option<String>, String> {
        let silence = match timeout(self.deadline, self.endpoint.ask()).await {
            Ok(Ok(complaint)) => {
                self.has_answered = true;
                return Ok(complaint);
            }
            Ok(Err(error)) => innermost(&*error).to_string(),
            Err(_) => return Ok(Some(format!("has not answered in {:?}", self.deadline))),
        };
        if self.has_answered {
            return Ok(Some(format!("no longer answers: {silence}")));
        }
        Err(format!("cannot reach {}: {silence}; check health.{}", self.name, self.setting))
    }
}

impl Probe for Service {
    async fn look(&mut self) -> Observation {
        let pid = self.process.find();
        if !self.process.was_ever_seen() {
            return Observation::absent();
        }
        if pid.is_some() && self.pid.is_some() && pid != self.pid {
            self.restarts.note(Instant::now());
        }
        self.pid = pid.or(self.pid);

        let mut seen = Observation::default();
        seen.conditions.extend(self.restarting.condition.map(Declared::new));
        if self.restarts.is_frequent(Instant::now()) {
            let message =
                format!("{} has restarted {FREQUENT_RESTARTS} times in 20 minutes", self.name);
            seen.standing.push(Sign::new(self.restarting, "", message));
        }
        match if pid.is_some() {
            self.complaint().await
        } else {
            Ok(Some("is not running".to_owned()))
        } {
            Ok(what) => seen
                .standing
                .extend(what.map(|what| Sign::new(self.down, "", format!("{} {what}", self.name)))),
            Err(why) => seen.blind.push(Blind::new(None, why)),
        }
        seen
    }
}

impl Endpoint {
    async fn ask(&mut self) -> Result<Option<String>, Box<dyn Error + Send + Sync>> {
        match self {
            Self::Http { url, client } => {
                let client = match client {
                    Some(client) => client,
                    None => client.insert(http_client()?),
                };
                let status = client.get(&*url).send().await?.status();
                Ok(status.is_server_error().then(|| format!("answers {status} at {url}")))
            }
            Self::Grpc(socket) => {
                let mut stream = UnixStream::connect(socket).await?;
                stream.write_all(HTTP2_HELLO).await?;
                stream.read_u8().await?;
                Ok(None)
            }
        }
    }
}

fn http_client() -> reqwest::Result<reqwest::Client> {
    // reqwest insists on a provider even for plain HTTP.
    drover_protocol::transport::install_crypto_provider();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .build()
}

fn innermost<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    error.source().map_or(error, innermost)
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, UnixListener};

    use super::*;
    use crate::{
        observation::reasons,
        tests::{Rig, config},
    };

    fn restart(rig: &Rig, name: &str, pid: u32) {
        std::fs::remove_dir_all(rig.root().path(format!("/proc/{}", pid - 1))).ok();
        rig.machine.write(&format!("proc/{pid}/comm"), name).unwrap();
    }

    #[tokio::test]
    async fn the_kubelet_is_asked_only_once_it_has_been_seen_and_is_believed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("kubelet_url = 'http://{}/healthz'", listener.local_addr().unwrap());
        tokio::spawn(async move {
            for status in ["200 OK", "500 Internal Server Error"] {
                let (mut stream, _) = listener.accept().await.unwrap();
                assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
                stream
                    .write_all(
                        format!(
                            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
                        )
                        .as_bytes(),
                    )
                    .await
                    .unwrap();
            }
        });
        let rig = Rig::new();
        let mut kubelet = Service::kubelet(&config(&url), &rig.root());
        assert!(kubelet.look().await.absent);
        restart(&rig, "kubelet", 100);
        let seen = kubelet.look().await;
        assert!(seen.standing.is_empty() && seen.blind.is_empty() && !seen.absent);
        assert!(kubelet.look().await.standing[0].message.contains("answers 500"));
        restart(&rig, "other", 101);
        assert_eq!(kubelet.look().await.standing[0].message, "kubelet is not running");
    }

    #[tokio::test]
    async fn a_socket_that_was_never_there_is_no_fault_but_silence_and_restarts_are() {
        let rig = Rig::new();
        let mut containerd = Service::containerd(
            &config("containerd_socket = '/c.sock'\ntimeout = '50ms'"),
            &rig.root(),
        );
        restart(&rig, "containerd", 100);
        let seen = containerd.look().await;
        assert!(seen.standing.is_empty() && seen.blind[0].why.contains("health.containerd_socket"));

        let listener = UnixListener::bind(rig.root().path("/c.sock")).unwrap();
        for pid in 101..=104 {
            restart(&rig, "containerd", pid);
            assert_eq!(reasons(&containerd.look().await.standing), ["ContainerdUnhealthy"]);
        }
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                stream.read_exact(&mut [0; HTTP2_HELLO.len()]).await.ok();
                stream.write_all(&[0]).await.ok();
            }
        });
        containerd.deadline = Duration::from_secs(60);
        restart(&rig, "containerd", 105);
        assert_eq!(reasons(&containerd.look().await.standing), ["FrequentContainerdRestart"]);
    }

    #[tokio::test]
    async fn a_containerd_inside_a_pod_is_not_the_nodes() {
        let rig = Rig::new();
        restart(&rig, "containerd", 100);
        rig.machine.write("proc/100/cgroup", "0::/kubepods.slice/pod1/docker\n").unwrap();
        assert!(Service::containerd(&Config::default(), &rig.root()).look().await.absent);
    }
}
