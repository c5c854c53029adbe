//! What a node costs besides its instance, in US dollars an hour, at the prices of us-east-1.

use drover_api::EC2NodeClass;
use drover_api::nodeclass::{BlockDevice, VolumeType};
use drover_cloud::catalog::InstanceType;

const HOURS_A_MONTH: f64 = 730.0;
const PUBLIC_ADDRESS: f64 = 0.005;
/// For each vCPU, of most types and of burstable ones.
const WINDOWS: (f64, f64) = (0.046, 0.0092);

#[derive(Debug)]
pub(crate) struct Extras {
    /// Of the volumes at their `volumeSize`, and of the address.
    fixed: f64,
    /// Of each GiB that the kubelet's volume has beyond that.
    per_gib: f64,
    is_windows: bool,
}

impl Extras {
    pub fn new(class: &EC2NodeClass) -> Self {
        let spec = &class.spec;
        let volumes: f64 =
            spec.block_devices().iter().filter_map(|it| it.ebs.as_ref()).map(volume).sum();
        let by_subnet = || class.status.iter().flat_map(|it| &it.subnets).any(|it| it.public_ipv4);
        let is_public = spec.associate_public_ip_address.unwrap_or_else(by_subnet);
        Self {
            fixed: volumes + if is_public { PUBLIC_ADDRESS } else { 0.0 },
            per_gib: spec.kubelet_volume().and_then(|it| it.ebs).map_or(0.0, |it| per_gib(&it)),
            is_windows: spec.family().is_windows(),
        }
    }

    pub fn of(&self, it: &InstanceType, added_gib: i64) -> f64 {
        let licence = if it.is_burstable() { WINDOWS.1 } else { WINDOWS.0 };
        let licences = if self.is_windows { licence * f64::from(it.vcpus) } else { 0.0 };
        self.fixed + self.per_gib * added_gib as f64 + licences
    }
}

/// With no type, a volume is taken to be gp3, as those of the EKS images are.
fn per_gib(ebs: &BlockDevice) -> f64 {
    let monthly = match ebs.volume_type.unwrap_or(VolumeType::Gp3) {
        VolumeType::Gp3 => 0.08,
        VolumeType::Gp2 => 0.10,
        VolumeType::Io1 | VolumeType::Io2 => 0.125,
        VolumeType::St1 => 0.045,
        VolumeType::Sc1 => 0.015,
        VolumeType::Standard => 0.05,
    };
    monthly / HOURS_A_MONTH
}

fn volume(ebs: &BlockDevice) -> f64 {
    let beyond = |amount: Option<i32>, free: f64| (f64::from(amount.unwrap_or(0)) - free).max(0.0);
    let performance = match ebs.volume_type.unwrap_or(VolumeType::Gp3) {
        VolumeType::Gp3 => beyond(ebs.iops, 3000.0) * 0.005 + beyond(ebs.throughput, 125.0) * 0.04,
        VolumeType::Io1 | VolumeType::Io2 => beyond(ebs.iops, 0.0) * 0.065,
        _ => 0.0,
    };
    ebs.size_gib().unwrap_or(0) as f64 * per_gib(ebs) + performance / HOURS_A_MONTH
}

/// What use beyond the baseline costs. t2 is throttled instead.
pub(crate) fn surplus_credits(it: &InstanceType, millicores: i64) -> f64 {
    let price = match it.family() {
        "t1" | "t2" => return 0.0,
        "t4g" => 0.04,
        _ if it.is_burstable() => 0.05,
        _ => return 0.0,
    };
    let baseline = match it.size() {
        "nano" => 0.05,
        "micro" => 0.1,
        "small" | "medium" => 0.2,
        "large" => 0.3,
        _ => 0.4,
    };
    (millicores as f64 / 1000.0 - baseline * f64::from(it.vcpus)).max(0.0) * price
}
