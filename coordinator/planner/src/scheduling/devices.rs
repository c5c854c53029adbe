//! Turns claims for devices into resources, which are then packed like any other.
//!
//! A request takes from the devices of its driver, and from those that its selectors match. A node
//! that exists has what its slices show and no claim holds. A new one has what its like last
//! published, or else what its class foretells.

use std::cell::{LazyCell, OnceCell};
use std::collections::{BTreeMap, HashMap, HashSet};

use drover_api::labels::{EFA_INTERFACES, INSTANCE_TYPE};
use drover_cloud::devices::{Device, EFA_DRIVER, NVIDIA_DRIVER, devices_of};
use drover_cloud::digest::fingerprint;
use drover_cloud::resources::GPU;

use super::existing_nodes::{ExistingNode, Stage};
use super::pod_groups::EquivalentPods;
use super::pools::Pool;
use super::resource_vec::UNLIMITED;
use crate::catalog::InstanceType;
use crate::cluster::{DeviceRequest, Pod, ResourceClaim, Resources, Selector, selects};
use crate::output::UnschedulableReason;
use crate::state::{ClusterState, Slices, devices_key};

/// A request for all of a node's devices takes this many shares of them, and any other takes one.
const SHARES: i64 = 1 << 16;
/// What a claim and a request for `nvidia.com/gpu` both take from.
const ANY_GPU: &str = "GPUs";

/// What one pod's claims ask of its node.
#[derive(Clone, Default)]
pub(super) struct DeviceDemand<'a> {
    pub requests: Resources,
    /// For each claim that is allocated already, the selectors of which its node matches one.
    pub reach: Vec<&'a [Selector]>,
    pub fault: Option<UnschedulableReason>,
}

/// What a resource counts.
enum Counted<'a> {
    Selected(Vec<&'a String>),
    OfDriver(String),
    Shares(String),
    AnyGpu,
}

type ByName<'a> = HashMap<(&'a str, &'a str), &'a ResourceClaim>;

pub(super) struct Devices<'a> {
    cluster: &'a ClusterState<'a>,
    claims: OnceCell<[ByName<'a>; 2]>,
    allocated: OnceCell<HashSet<[&'a str; 3]>>,
    published: OnceCell<BTreeMap<String, Slices>>,
    resources: BTreeMap<String, Counted<'a>>,
    /// By the requests of a claim.
    known: HashMap<&'a [Vec<DeviceRequest>], DeviceDemand<'a>>,
}

fn by_name(list: &[std::sync::Arc<ResourceClaim>]) -> ByName<'_> {
    list.iter().map(|it| ((it.namespace.as_str(), it.name.as_str()), it.as_ref())).collect()
}

impl<'a> Devices<'a> {
    pub fn new(cluster: &'a ClusterState<'a>) -> Self {
        let (claims, allocated, published, resources, known) = Default::default();
        Self { cluster, claims, allocated, published, resources, known }
    }

    /// `is_paid_for` says of a shared claim whether another pod brings its devices.
    pub fn demand(
        &mut self,
        pod: &'a Pod,
        pools: &[Pool],
        is_paid_for: impl Fn(&'a str) -> bool,
    ) -> DeviceDemand<'a> {
        let (mut all, cluster) = (DeviceDemand::default(), &self.cluster.snapshot.cluster);
        for used in &pod.device_claims {
            let [claims, templates] = self.claims.get_or_init(|| {
                [by_name(&cluster.resource_claims), by_name(&cluster.resource_claim_templates)]
            });
            let find = |all: &ByName<'a>, name: &'a Option<String>| {
                all.get(&(pod.namespace.as_str(), name.as_deref()?)).copied()
            };
            let (own, template) = (find(claims, &used.claim), find(templates, &used.template));
            // The successor of a pod that runs has its devices allocated afresh.
            let source = if pod.node.is_some() { template.or(own) } else { own.or(template) };
            match source {
                Some(ResourceClaim { allocation: Some(it), .. }) if pod.node.is_none() => {
                    all.reach.extend(it.node_terms.as_deref())
                }
                Some(_) if used.shareable().is_some_and(&is_paid_for) => {}
                Some(claim) => {
                    let demand = self.of_claim(claim, pools);
                    all.requests.add(&demand.requests, 1);
                    all.fault = all.fault.or(demand.fault);
                }
                None => {
                    let kind = if used.template.is_some() {
                        "ResourceClaimTemplate"
                    } else {
                        "ResourceClaim"
                    };
                    let name =
                        used.template.as_ref().or(used.claim.as_ref()).map_or("", String::as_str);
                    all.fault = Some(UnschedulableReason::Devices(format!(
                        "the {kind} {name} does not exist; create it"
                    )));
                }
            }
        }
        all
    }

    fn of_claim(&mut self, claim: &'a ResourceClaim, pools: &[Pool]) -> DeviceDemand<'a> {
        if let Some(known) = self.known.get(claim.requests.as_slice()) {
            return known.clone();
        }
        let mut demand = DeviceDemand::default();
        for alternatives in &claim.requests {
            match self.choose(alternatives, pools) {
                Ok(None) => {}
                Ok(Some((request, selectors, driver))) => {
                    let count = request.count.unwrap_or(1);
                    let own = (!request.selectors.is_empty()).then(|| {
                        format!(
                            " that meet its selectors ({:08x})",
                            fingerprint(&request.selectors) >> 32
                        )
                    });
                    let mut taken = vec![(
                        format!("devices of class {}{}", request.class, own.unwrap_or_default()),
                        Counted::Selected(selectors),
                        count,
                    )];
                    if let Some(driver) = driver {
                        taken.push((
                            format!("shares of {driver}"),
                            Counted::Shares(driver.clone()),
                            request.count.map_or(SHARES, |_| 1),
                        ));
                        taken.push((devices_of(&driver), Counted::OfDriver(driver), count));
                    }
                    for (name, counted, amount) in taken {
                        demand.requests.set(&name, demand.requests.get(&name) + amount);
                        self.resources.insert(name, counted);
                    }
                }
                Err(fault) => demand.fault = Some(fault),
            }
        }
        self.known.insert(&claim.requests, demand.clone());
        demand
    }

    /// The first alternative that some node could serve, or else the first, with its selectors and
    /// its driver. `None` if it is served over the network.
    #[expect(clippy::type_complexity, reason = "its one caller takes it apart")]
    fn choose(
        &self,
        alternatives: &'a [DeviceRequest],
        pools: &[Pool],
    ) -> Result<Option<(&'a DeviceRequest, Vec<&'a String>, Option<String>)>, UnschedulableReason>
    {
        let snapshot = self.cluster.snapshot;
        let catalog = &snapshot.catalog.instance_types;
        let of_types = pools
            .iter()
            .flat_map(|pool| pool.types(catalog).into_iter().flatten().map(move |it| (pool, it)));
        let of_types: Vec<_> = of_types
            .map(|(pool, it)| self.expected(pool, &catalog[it]))
            .filter(|it| !it.is_empty())
            .collect();
        let of_nodes = LazyCell::new(|| {
            snapshot.cluster.nodes.iter().map(|it| self.free_on(&it.name)).collect::<Vec<_>>()
        });
        let mut first = None;
        for request in alternatives {
            let class = snapshot.cluster.device_classes.iter().find(|it| it.name == request.class);
            let missing = || {
                UnschedulableReason::Devices(format!(
                    "the DeviceClass {} does not exist; install its driver",
                    request.class
                ))
            };
            let selectors: Vec<_> =
                class.ok_or_else(missing)?.selectors.iter().chain(&request.selectors).collect();
            let serves = |devices: &[(&Device, u32)]| {
                let (mut count, mut driver) = (0, None);
                for (device, times) in devices {
                    if selects(selectors.iter().copied(), device)
                        .map_err(UnschedulableReason::Unmodelled)?
                    {
                        (count, driver) = (count + i64::from(*times), Some(device.driver.clone()));
                    }
                }
                Ok(driver.filter(|_| count >= request.count.unwrap_or(1)))
            };
            if serves(&self.free_on(""))?.is_some() {
                return Ok(None);
            }
            let on_type = of_types.iter().map(|it| serves(&borrowed(it)));
            let on_node = std::iter::once(()).flat_map(|()| of_nodes.iter()).map(|it| serves(it));
            let driver = on_type.chain(on_node).find_map(Result::transpose).transpose()?;
            if driver.is_some() {
                return Ok(Some((request, selectors, driver)));
            }
            first.get_or_insert((request, selectors, None));
        }
        Ok(first)
    }

    /// Keeps one new node's GPUs from being planned both for claims and for plain requests.
    pub fn share_gpus(&mut self, groups: &mut [EquivalentPods]) {
        let claimed = devices_of(NVIDIA_DRIVER);
        if self.resources.contains_key(&claimed) && groups.iter().any(|it| it.requests.lists(GPU)) {
            groups.iter_mut().for_each(|it| {
                it.requests.set(ANY_GPU, it.requests.get(GPU) + it.requests.get(&claimed))
            });
            self.resources.insert(ANY_GPU.to_owned(), Counted::AnyGpu);
        }
    }

    fn expected(&self, pool: &Pool, it: &InstanceType) -> Vec<(Device, u32)> {
        let Some(class) = pool.class else { return Vec::new() };
        let published =
            self.published.get_or_init(|| self.cluster.devices.by_type(self.cluster.snapshot));
        let slices =
            published.get(&devices_key(&class.build, pool.name, &it.name)).into_iter().flatten();
        // A node has only the EFA interfaces that its launch asked for.
        let slices = slices.filter(|it| it.driver != EFA_DRIVER || class.has_fixed_efas);
        let mut all = class.kind.devices(it);
        all.retain(|(device, _)| slices.clone().all(|it| it.driver != device.driver));
        all.extend(slices.flat_map(|it| &it.devices).map(|it| (it.device.clone(), 1)));
        all
    }

    fn free_on(&self, node: &str) -> Vec<(&'a Device, u32)> {
        let allocated = self.allocated.get_or_init(|| {
            let claims = self.cluster.snapshot.cluster.resource_claims.iter();
            claims
                .flat_map(|it| &it.allocation)
                .flat_map(|it| &it.devices)
                .map(|it| it.each_ref().map(String::as_str))
                .collect()
        });
        let free = self.cluster.devices.on(node).iter().flat_map(|slice| {
            slice.devices.iter().filter(move |it| {
                !it.is_tainted
                    && !allocated
                        .contains(&[&slice.driver, &slice.pool, &it.name].map(String::as_str))
            })
        });
        free.map(|it| (&it.device, 1)).collect()
    }

    /// `None` for a resource that is not one of these, here and in [`Self::on_host`].
    pub fn on_new_node(&self, resource: &str, pool: &Pool, it: &InstanceType) -> Option<i64> {
        Some(self.resources.get(resource)?.among(&borrowed(&self.expected(pool, it)), true))
    }

    pub fn on_host(&self, resource: &str, host: &ExistingNode, pools: &[Pool]) -> Option<i64> {
        let counted = self.resources.get(resource)?;
        let slices = host.node.map_or(&[][..], |it| self.cluster.devices.on(&it.name));
        let mut free = host.node.map(|it| self.free_on(&it.name)).unwrap_or_default();
        let is_unused = free.len() == slices.iter().map(|it| it.devices.len()).sum::<usize>();
        let kind =
            host.label(INSTANCE_TYPE).and_then(|name| self.cluster.snapshot.catalog.get(name));
        let starting = host.pool.zip(kind).filter(|_| host.stage == Stage::InFlight);
        let mut to_come =
            starting.map(|(pool, it)| self.expected(&pools[pool], it)).unwrap_or_default();
        to_come.retain(|(device, _)| slices.iter().all(|it| it.driver != device.driver));
        if host.pool.and_then(|it| pools[it].class).is_some_and(|it| !it.has_fixed_efas) {
            let attached = host.label(EFA_INTERFACES).and_then(|it| it.parse().ok()).unwrap_or(0);
            to_come
                .iter_mut()
                .filter(|it| it.0.driver == EFA_DRIVER)
                .for_each(|it| it.1 = attached);
        }
        free.extend(borrowed(&to_come));
        Some(match counted {
            Counted::AnyGpu if slices.is_empty() && to_come.is_empty() => UNLIMITED,
            _ => counted.among(&free, is_unused),
        })
    }
}

fn borrowed(devices: &[(Device, u32)]) -> Vec<(&Device, u32)> {
    devices.iter().map(|it| (&it.0, it.1)).collect()
}

impl Counted<'_> {
    fn among(&self, free: &[(&Device, u32)], is_unused: bool) -> i64 {
        let counts = |device: &Device| match self {
            Self::Selected(selectors) => selects(selectors.iter().copied(), device) == Ok(true),
            Self::OfDriver(driver) | Self::Shares(driver) => device.driver == *driver,
            Self::AnyGpu => device.driver == NVIDIA_DRIVER,
        };
        let count = free.iter().filter(|it| counts(it.0)).map(|it| i64::from(it.1)).sum();
        if matches!(self, Self::Shares(_)) && count > 0 {
            SHARES - i64::from(!is_unused)
        } else {
            count
        }
    }
}
