//! The nearest thing on EC2 to Azure's sizes and images.

use serde_json::json;

use crate::manifest::default_subnets;
use crate::remark::Report;
use crate::tree::Node;

pub(crate) const ONLY_THERE: &str = "Azure-only settings";

/// The EC2 categories that serve the purposes of Azure's series, such as `D v3` or `Eds_v5`.
pub(crate) fn categories<'a>(series: impl IntoIterator<Item = &'a str>) -> Vec<&'static str> {
    let mut found = Vec::new();
    for name in series {
        let letter =
            name.trim_start_matches("Standard_").chars().next().map(|it| it.to_ascii_uppercase());
        found.extend(match letter {
            Some('A' | 'B') => &["t"][..],
            Some('D') => &["m"],
            Some('E' | 'G') => &["r"],
            Some('F') => &["c"],
            Some('H') => &["hpc"],
            Some('L') => &["i"],
            Some('M') => &["x"],
            Some('N') => &["g", "p"],
            _ => &[],
        });
    }
    found.sort_unstable();
    found.dedup();
    found
}

/// `eastus-1` or `1`, where an AWS zone ends in a letter.
pub(crate) fn is_zone(name: &str) -> bool {
    name.ends_with(|c: char| c.is_ascii_digit()) && name.matches('-').count() <= 1
}

/// Gives a class the image nearest to Azure's `system`, a disk, and the parts that Azure cannot tell.
pub(crate) fn machine(class: &mut Node, system: &Node, disk: Option<Node>, report: &mut Report) {
    let (alias, device) = match system.text().to_lowercase().as_str() {
        "windows2019" => ("windows2019", "/dev/sda1"),
        name if name.starts_with("windows") => ("windows2022", "/dev/sda1"),
        "ubuntu2204" => ("ubuntu2204", "/dev/sda1"),
        name if name.starts_with("ubuntu") => ("ubuntu2404", "/dev/sda1"),
        _ => ("al2023", "/dev/xvda"),
    };
    class.put("amiSelectorTerms", system.at.node(json!([{"alias": format!("{alias}@latest")}])));
    report.changed(&system.at, format_args!("nodes boot EKS's {alias}@latest"));
    class.set("role", "${NODE_ROLE}");
    default_subnets(class, report);
    if let Some(size) = disk {
        let mut volume = size
            .at
            .node(json!({"deviceName": device, "ebs": {"volumeType": "gp3", "encrypted": true}}));
        volume.put("ebs.volumeSize", size);
        class.put("blockDeviceMappings", volume.at.clone().list([volume]));
    }
}
