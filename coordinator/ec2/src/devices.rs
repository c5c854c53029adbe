//! What NVIDIA's and EFA's drivers publish for an instance type, as far as that can be foretold.

use drover_cloud::catalog::{Gpu, InstanceType};
use drover_cloud::devices::{Attribute, Device, EFA_DRIVER, NVIDIA_DRIVER};

/// A GPU by its name in the catalog and its nominal MiB, then as the driver gives it: product,
/// architecture, compute capability and MiB. The driver shows less memory than EC2 on most.
type Model = (&'static str, u32, &'static str, &'static str, &'static str, u32);

const MODELS: [Model; 18] = [
    ("v100", 32_768, "Tesla V100-SXM2-32GB", "Volta", "7.0.0", 32_768),
    ("t4", 16_384, "Tesla T4", "Turing", "7.5.0", 15_360),
    ("t4g", 16_384, "NVIDIA T4G", "Turing", "7.5.0", 15_360),
    ("a100", 40_960, "NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", 40_320),
    ("a100", 81_920, "NVIDIA A100-SXM4-80GB", "Ampere", "8.0.0", 81_152),
    ("a10g", 22_888, "NVIDIA A10G", "Ampere", "8.6.0", 23_028),
    ("l4", 2_861, "NVIDIA L4-3Q", "Ada Lovelace", "8.9.0", 3_072),
    ("l4", 5_722, "NVIDIA L4-6Q", "Ada Lovelace", "8.9.0", 6_144),
    ("l4", 11_444, "NVIDIA L4-12Q", "Ada Lovelace", "8.9.0", 12_288),
    ("l4", 22_888, "NVIDIA L4", "Ada Lovelace", "8.9.0", 23_034),
    ("l40s", 45_776, "NVIDIA L40S", "Ada Lovelace", "8.9.0", 46_068),
    ("h100", 81_920, "NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", 81_152),
    ("h200", 144_384, "NVIDIA H200", "Hopper", "9.0.0", 143_360),
    ("b200", 183_359, "NVIDIA B200", "Blackwell", "10.0.0", 182_632),
    ("b300", 275_040, "NVIDIA B300 SXM6 AC", "Blackwell", "10.3.0", 274_000),
    ("gb200", 189_471, "NVIDIA GB200", "Blackwell", "10.0.0", 188_416),
    (
        "rtx-pro-4500",
        32_768,
        "NVIDIA RTX PRO 4500 Blackwell Server Edition",
        "Blackwell",
        "12.0.0",
        32_000,
    ),
    (
        "rtx-pro-server-6000",
        98_304,
        "NVIDIA RTX PRO 6000 Blackwell Server Edition",
        "Blackwell",
        "12.0.0",
        97_000,
    ),
];

/// A selector that turns on one of these is taken to hold.
const OF_THE_NODE: [&str; 7] = [
    "driverVersion",
    "cudaDriverVersion",
    "pcieRoot",
    "pciBusID",
    "numaNode",
    "rdmaDevice",
    "addressingMode",
];

pub(crate) fn predicted(it: &InstanceType, efas: u32) -> Vec<(Device, u32)> {
    let gpus = it.gpu.as_ref().filter(|gpu| gpu.manufacturer == "nvidia");
    let gpus = gpus.map(|gpu| (nvidia(gpu), gpu.count));
    gpus.into_iter().chain((efas > 0).then(|| (efa(), efas))).collect()
}

fn text(name: &str, value: &str) -> (String, Attribute) {
    (name.to_owned(), Attribute::Text(value.to_owned()))
}

fn nvidia(gpu: &Gpu) -> Device {
    let models = MODELS.iter().filter(|it| it.0 == gpu.name);
    // A catalog that gives no memory means a whole GPU.
    let nominal = if gpu.memory_mib == 0 { u32::MAX } else { gpu.memory_mib };
    let model = models.min_by_key(|it| it.1.abs_diff(nominal));
    let mut attributes = vec![text("type", "gpu")];
    if let Some(&(.., product, architecture, capability, _)) = model {
        attributes.extend([
            text("productName", product),
            text("brand", if product.ends_with('Q') { "NvidiaVWS" } else { "Nvidia" }),
            text("architecture", architecture),
            ("cudaComputeCapability".to_owned(), Attribute::Version(capability.to_owned())),
        ]);
    }
    let memory = ("memory".to_owned(), format!("{}Mi", model.map_or(gpu.memory_mib, |it| it.5)));
    Device::new(NVIDIA_DRIVER, attributes.into_iter().collect(), [memory].into(), &OF_THE_NODE)
}

fn efa() -> Device {
    let attributes = [
        text("pciDevice", "Elastic Fabric Adapter (EFA)"),
        ("rdma".to_owned(), Attribute::Bool(true)),
    ];
    Device::new(EFA_DRIVER, attributes.into(), Default::default(), &OF_THE_NODE)
}

/// The name and the selector of each DeviceClass that those drivers' charts install.
pub const DEVICE_CLASSES: [(&str, &str); 2] = [
    (
        "gpu.nvidia.com",
        "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'",
    ),
    (
        "efa.networking.k8s.aws",
        "device.driver == 'dra.net' && device.attributes['dra.net'].pciDevice == 'Elastic Fabric Adapter (EFA)'",
    ),
];
