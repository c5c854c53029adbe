//! A real Kubernetes control plane on loopback, with drover's CRDs and no nodes.

mod objects;
pub(crate) mod pki;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::Request;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::runtime::conditions::{Condition, is_crd_established};
use kube::{Api, Client};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rcgen::KeyPair;

pub use self::objects::{has_condition, is_running};
use self::pki::Authority;
use crate::folder::Folder;
use crate::process::{Process, free_port, isolated_command};
use crate::{tools, wait_for};

/// On loopback, like every other address in the sandbox.
pub(crate) const SERVICE_CIDR: &str = "127.96.0.0/16";

/// etcd, kube-apiserver, kube-controller-manager and kube-scheduler. Dropping it stops them.
pub struct ControlPlane {
    pub(crate) authority: Arc<Authority>,
    pub(crate) folder: Arc<Folder>,
    client: Client,
    kubeconfig: PathBuf,
    processes: Vec<Process>,
    api_server: Option<Pid>,
}

impl ControlPlane {
    /// Starts the control plane and waits until pods can be created. Its logs are kept after a panic.
    pub async fn start() -> Result<Self> {
        Self::start_in(&std::env::temp_dir()).await
    }

    pub(crate) async fn start_in(parent: &Path) -> Result<Self> {
        // Checked first, so that a missing installation leaves no folder behind.
        tools::third_party("kubernetes", "kube-apiserver")?;
        let port = free_port()?;
        let authority = Arc::new(Authority::new(format!("https://127.0.0.1:{port}"))?);
        let admin = authority.admin_kubeconfig("admin")?;
        let client = pki::connect(&admin).await?;
        let folder = Arc::new(Folder::create(parent)?);
        let kubeconfig = folder.write("kubeconfig", &admin)?;
        let mut plane =
            Self { authority, folder, client, kubeconfig, processes: Vec::new(), api_server: None };
        let etcd_port = plane.start_etcd().await?;
        plane.start_api_server(port, etcd_port).await?;
        // Before the controllers: the garbage collector looks for new kinds only every 30 s.
        plane.install_crds().await?;
        plane.start_controllers().await?;
        plane.folder.keep(false);
        Ok(plane)
    }

    /// A client with every right.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The file that holds the same identity as [`ControlPlane::client`].
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The text of a kubeconfig for `system:node:NAME`, which NodeRestriction confines.
    pub fn node_kubeconfig(&self, node: &str) -> Result<String> {
        self.authority.node_kubeconfig(node)
    }

    pub async fn node_client(&self, node: &str) -> Result<Client> {
        pki::connect(&self.node_kubeconfig(node)?).await
    }

    /// A folder for a test's own files, removed with the control plane.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `kubectl`, pointed at this cluster.
    pub fn kubectl(&self) -> Result<Command> {
        let mut command = self.program("kubectl")?;
        command.env("KUBECONFIG", &self.kubeconfig);
        Ok(command)
    }

    /// A frozen API server takes connections and answers nothing.
    pub fn freeze_api_server(&self, frozen: bool) -> Result<()> {
        let signal = if frozen { Signal::SIGSTOP } else { Signal::SIGCONT };
        Ok(kill(self.api_server.context("it has not started")?, signal)?)
    }

    fn program(&self, name: &str) -> Result<Command> {
        let mut command = isolated_command(&tools::third_party("kubernetes", name)?, self.folder());
        // Trades memory for CPU at start-up, which every test pays.
        command.env("GOGC", "300");
        Ok(command)
    }

    fn spawn(&mut self, name: &str, flags: &[&str]) -> Result<()> {
        let process = Process::spawn(self.program(name)?.args(flags), &self.folder.log(name))?;
        self.processes.push(process);
        Ok(())
    }

    /// Waits for `check`, but not for a program that has already ended.
    async fn wait_until(&mut self, what: &str, check: impl AsyncFn() -> Result<()>) -> Result<()> {
        wait_for(what, async || {
            match self.processes.iter_mut().try_for_each(Process::ensure_running) {
                Ok(()) => check().await.map(Ok),
                ended => Ok(ended),
            }
        })
        .await?
    }

    async fn start_etcd(&mut self) -> Result<u16> {
        let (port, peer_port) = (free_port()?, free_port()?);
        let (clients, peers) =
            (format!("http://127.0.0.1:{port}"), format!("http://127.0.0.1:{peer_port}"));
        self.spawn(
            "etcd",
            &[
                &format!("--data-dir={}", self.folder.etcd_data().display()),
                "--unsafe-no-fsync",
                &format!("--listen-client-urls={clients}"),
                &format!("--advertise-client-urls={clients}"),
                &format!("--listen-peer-urls={peers}"),
                &format!("--initial-advertise-peer-urls={peers}"),
                &format!("--initial-cluster=default={peers}"),
                // The only member elects itself after one time-out, which is a second by default.
                "--heartbeat-interval=20",
                "--election-timeout=100",
            ],
        )?;
        self.wait_until("etcd to listen", async || {
            tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            Ok(())
        })
        .await?;
        Ok(port)
    }

    async fn start_api_server(&mut self, port: u16, etcd_port: u16) -> Result<()> {
        let (server, signing_key) = (
            self.authority.server_identity()?,
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        );
        self.folder.write("ca.crt", &self.authority.pem())?;
        self.folder.write("server.crt", &server.certificate)?;
        self.folder.write("server.key", &server.key)?;
        self.folder.write("accounts.key", &signing_key.serialize_pem())?;
        self.folder.write("accounts.pub", &signing_key.public_key_pem())?;
        self.spawn(
            "kube-apiserver",
            &[
                &format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
                &format!("--secure-port={port}"),
                &format!("--service-cluster-ip-range={SERVICE_CIDR}"),
                &format!("--service-account-issuer={}", self.authority.server_url()),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--client-ca-file=ca.crt",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                "--authorization-mode=Node,RBAC",
                "--enable-admission-plugins=NodeRestriction",
                "--allow-privileged",
                "--kubelet-preferred-address-types=InternalIP",
                "--kubelet-preferred-address-types=InternalIP",
                // etcd 3.4 cannot report watch progress, which streaming lists need.
                "--feature-gates=WatchList=false",
            ],
        )?;
        self.api_server = self.processes.last().map(|it| Pid::from_raw(it.id().cast_signed()));
        let client = self.client();
        self.wait_until("kube-apiserver to be ready", async || {
            client.request_text(Request::get("/readyz").body(Vec::new())?).await?;
            Ok(())
        })
        .await
    }

    async fn install_crds(&mut self) -> Result<()> {
        let api = Api::<CustomResourceDefinition>::all(self.client());
        for crd in drover_api::crds().into_iter().chain(drover_api::autoscaling::crds()) {
            let name = kube::ResourceExt::name_any(&crd);
            let created = api.create(&Default::default(), &crd).await;
            created.with_context(|| format!("the API server refused the CRD {name}"))?;
            self.wait_until(&format!("the CRD {name} to be served"), async || {
                let established = is_crd_established().matches_object(Some(&api.get(&name).await?));
                established.then_some(()).context("it is not established")
            })
            .await?;
        }
        Ok(())
    }

    async fn start_controllers(&mut self) -> Result<()> {
        let shared = [
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
        ];
        let own = [
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=accounts.key",
            "--flex-volume-plugin-dir=flex",
        ];
        self.spawn("kube-controller-manager", &[&shared[..], &own].concat())?;
        self.spawn("kube-scheduler", &shared)?;
        let accounts = Api::<ServiceAccount>::default_namespaced(self.client());
        self.wait_until("the default ServiceAccount", async || {
            accounts.get("default").await?;
            Ok(())
        })
        .await
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        while self.processes.pop().is_some() {}
        self.folder.clean_up();
    }
}
