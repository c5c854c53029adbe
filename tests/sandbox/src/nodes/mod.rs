//! The machines behind the instances. One boots whenever EC2 says that its instance runs.
//!
//! Booting reads the user data, registers a Node if that data names this cluster, and starts the
//! real agent if it holds the agent's config. What goes wrong is written to `console.log`.

mod add_ons;
mod agent;
mod disk;
mod gpu_driver;
mod kubelet;
mod pods;
mod size;
mod user_data;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use drover_machine::Machine;
use kube::Client;
use tokio_util::task::AbortOnDropHandle;

pub use self::add_ons::{ADD_ON, AddOn};
pub(crate) use self::add_ons::{Delays, EBS_DRIVER, POD_ENI, WINDOWS_ADDRESS};
use self::agent::Agent;
pub use self::disk::GpuDefect;
use self::kubelet::Kubelet;
pub use self::pods::{NEVER_READY, STOP_SECONDS};
use self::user_data::{Boot, System};
use crate::aws::{Aws, Instance, TICK, instance_type};
use crate::cluster::pki::{self, Authority};
use crate::folder::Folder;
use crate::{ControlPlane, Settings};

pub(crate) struct Nodes {
    aws: Aws,
    authority: Arc<Authority>,
    folder: Arc<Folder>,
    settings: Settings,
    kubelet_version: String,
    pub(crate) delays: Delays,
    admin: tokio::sync::OnceCell<Client>,
    state: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    /// The kubelets that are up, by their node's name.
    kubelets: BTreeMap<String, Kubelet>,
    /// By instance id, for as long as the instance runs.
    agents: BTreeMap<String, Agent>,
    /// Each node with each add-on whose pod has started there.
    add_on_pods: HashSet<(String, String)>,
    gpu_defects: VecDeque<GpuDefect>,
    /// Agents that ended by themselves.
    crashes: Vec<String>,
    /// Once set, no process starts.
    closed: bool,
}

impl Nodes {
    /// Starts to follow the account's instances, on the runtime `on`.
    pub(crate) fn start(
        aws: Aws,
        cluster: &ControlPlane,
        settings: Settings,
        kubelet_version: String,
        on: &tokio::runtime::Handle,
    ) -> Arc<Self> {
        let (authority, folder) = (cluster.authority.clone(), cluster.folder.clone());
        let nodes = Arc::new(Self {
            aws,
            authority,
            folder,
            delays: Delays::new(settings.add_on_time),
            admin: Default::default(),
            settings,
            kubelet_version,
            state: Mutex::default(),
        });
        on.spawn(nodes.clone().follow_instances());
        let own = nodes.clone();
        on.spawn(async move {
            match own.admin().await {
                Ok(client) => pods::run(own, client).await,
                Err(error) => own.console("all", &format!("cannot watch pods: {error:#}")),
            }
        });
        nodes
    }

    async fn admin(&self) -> Result<Client> {
        let connect =
            || async { pki::connect(&self.authority.admin_kubeconfig("kubelets")?).await };
        self.admin.get_or_try_init(connect).await.cloned()
    }

    pub(crate) fn host_root(&self, id: &str) -> PathBuf {
        self.folder.path().join("hosts").join(id)
    }

    pub(crate) fn queue_gpu_defect(&self, defect: GpuDefect) {
        self.lock().gpu_defects.push_back(defect);
    }

    fn client_of(&self, node: &str) -> Option<Client> {
        self.lock().kubelets.get(node).map(|kubelet| kubelet.client.clone())
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn console(&self, id: &str, text: &str) {
        let log =
            std::fs::File::options().create(true).append(true).open(self.folder.log("console"));
        let line = format!("{:.3} {id}: {text}\n", jiff::Timestamp::now());
        let _ = log.and_then(|mut log| log.write_all(line.as_bytes()));
    }

    async fn follow_instances(self: Arc<Self>) {
        let mut booted: BTreeMap<(String, u32), AbortOnDropHandle<()>> = BTreeMap::new();
        loop {
            let running = self.aws.running();
            let ended: Vec<_> =
                booted.extract_if(.., |(id, boot), _| running.get(id) != Some(boot)).collect();
            futures::future::join_all(
                ended.into_iter().map(|((id, _), task)| self.shut_down(id, task)),
            )
            .await;
            for (id, boot) in running {
                let task = || AbortOnDropHandle::new(tokio::spawn(self.clone().run(id.clone())));
                booted.entry((id.clone(), boot)).or_insert_with(task);
            }
            tokio::time::sleep(TICK).await;
        }
    }

    async fn shut_down(&self, id: String, task: AbortOnDropHandle<()>) {
        task.abort();
        let _ = task.await;
        self.remove_agent(&id);
        let kubelet =
            self.aws.instance(&id).ok().and_then(|it| self.lock().kubelets.remove(&it.node_name));
        if self.aws.instance(&id).is_ok_and(|it| it.is_hung()) {
            return self.console(&id, "hung");
        }
        if let Some(kubelet) = kubelet {
            // Its Node may be gone already.
            let _ = tokio::time::timeout(crate::PATIENCE, kubelet.report_shutdown()).await;
        }
        self.console(&id, "powered off");
    }

    async fn run(self: Arc<Self>, id: String) {
        tokio::time::sleep(self.settings.boot_time).await;
        match self.boot(&id).await {
            Ok(Some(kubelet)) => {
                self.console(&id, &format!("joined as {}", kubelet.node));
                let heartbeat = kubelet.heartbeat(|text| self.console(&id, text));
                tokio::join!(heartbeat, self.run_add_ons(&kubelet));
            }
            Ok(None) => self.console(&id, "warmed up"),
            Err(error) => self.console(&id, &format!("failed to boot: {error:#}")),
        }
    }

    async fn boot(&self, id: &str) -> Result<Option<Kubelet>> {
        let instance = self.aws.instance(id)?;
        ensure!(
            !self.aws.is_broken(&instance.image_id),
            "the image {} is broken",
            instance.image_id
        );
        let boot = Boot::read(&instance.user_data).context("cannot read the user data")?;
        if boot.powers_off && instance.boots == 1 {
            return self.aws.stop(id).map(|()| None);
        }
        let ca = BASE64_STANDARD.encode(self.authority.pem());
        ensure!(
            boot.endpoint == self.authority.server_url() && boot.ca == ca,
            "the user data does not name this cluster"
        );
        ensure!(
            instance.instance_profile.is_some(),
            "with no instance profile, the kubelet has no identity"
        );
        let kubeconfig = self.authority.node_kubeconfig(&instance.node_name)?;
        let has_agent = self.settings.agents && boot.files.contains_key(disk::AGENT_CONFIG);
        if has_agent {
            self.prepare_disk(&instance, &boot, &kubeconfig)?;
            if instance.boots > 1 {
                // By this an agent knows that a late notice of the stop is over. It is rounded up,
                // as a machine here can go down and come up within one second.
                let stat = format!("btime {}\n", jiff::Timestamp::now().as_second() + 1);
                Machine::open(self.host_root(id)).write("proc/stat", stat)?;
            }
            self.install_agent(id).await?;
        }
        let kubelet = Kubelet {
            client: pki::connect(&kubeconfig).await?,
            node: instance.node_name.clone(),
            kind: instance_type(&instance.instance_type).context("unknown instance type")?,
            is_windows: boot.system == System::Windows,
        };
        let node = kubelet::describe(
            &instance,
            &boot,
            &self.kubelet_version,
            self.settings.memory_overhead,
        )?;
        self.lock().kubelets.insert(kubelet.node.clone(), kubelet.clone());
        kubelet.register(&node).await.context("cannot register the Node")?;
        if has_agent {
            self.start_agent(id)?;
        }
        Ok(Some(kubelet))
    }

    fn prepare_disk(&self, instance: &Instance, boot: &Boot, kubeconfig: &str) -> Result<()> {
        let root = self.host_root(&instance.id);
        if root.exists() {
            return Ok(Machine::open(root).reboot()?);
        }
        let machine = disk::create(&root, boot, kubeconfig, &self.settings.agent_config)?;
        let kind = instance_type(&instance.instance_type).context("unknown instance type")?;
        disk::add_devices(&machine, kind, || self.lock().gpu_defects.pop_front())
    }
}
