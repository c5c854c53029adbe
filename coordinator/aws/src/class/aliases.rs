//! Where the publishers of the EKS-optimised images announce them.

use drover_api::labels::INSTANCE_PREFIX;
use drover_api::nodeclass::{AmiAlias, AmiFamily};
use drover_api::{Operator, Requirement};

/// The accelerators that an image of an alias has drivers for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Variant {
    Standard,
    Nvidia,
    Neuron,
}

impl Variant {
    pub(super) fn requirements(self) -> Vec<Requirement> {
        let gpu = |operator| {
            Requirement::new(&format!("{INSTANCE_PREFIX}gpu-manufacturer"), operator, &["nvidia"])
        };
        let accelerator = |operator| {
            Requirement::new(&format!("{INSTANCE_PREFIX}accelerator-count"), operator, &[])
        };
        match self {
            Self::Standard => vec![gpu(Operator::NotIn), accelerator(Operator::DoesNotExist)],
            Self::Nvidia => vec![gpu(Operator::In)],
            Self::Neuron => vec![accelerator(Operator::Exists)],
        }
    }
}

/// The SSM parameters under which the images of an alias are published.
pub(super) fn parameters(alias: &AmiAlias, kubernetes: &str) -> Vec<(String, &'static [Variant])> {
    use Variant::{Neuron, Nvidia, Standard};
    let eks = |folder: &str, image: &str| {
        let release = alias
            .version
            .as_ref()
            .map_or("recommended".to_owned(), |version| format!("{image}-{kubernetes}-{version}"));
        format!("/aws/service/eks/optimized-ami/{kubernetes}/{folder}/{release}/image_id")
    };
    let number = alias.version.as_deref().map(|version| version.trim_start_matches('v'));
    match alias.family {
        AmiFamily::AL2023 => {
            let at = |arch, variant| {
                eks(
                    &format!("amazon-linux-2023/{arch}/{variant}"),
                    &format!("amazon-eks-node-al2023-{arch}-{variant}"),
                )
            };
            vec![
                (at("x86_64", "standard"), &[Standard]),
                (at("arm64", "standard"), &[Standard]),
                (at("x86_64", "nvidia"), &[Nvidia]),
                (at("arm64", "nvidia"), &[Nvidia]),
                (at("x86_64", "neuron"), &[Neuron]),
            ]
        }
        AmiFamily::AL2 => vec![
            (eks("amazon-linux-2", "amazon-eks-node"), &[Standard]),
            (eks("amazon-linux-2-arm64", "amazon-eks-arm64-node"), &[Standard]),
            (eks("amazon-linux-2-gpu", "amazon-eks-gpu-node"), &[Nvidia, Neuron]),
        ],
        AmiFamily::Bottlerocket => {
            let at = |flavour, arch| {
                format!(
                    "/aws/service/bottlerocket/aws-k8s-{kubernetes}{flavour}/{arch}/{}/image_id",
                    number.unwrap_or("latest")
                )
            };
            vec![
                (at("", "x86_64"), &[Standard, Neuron]),
                (at("", "arm64"), &[Standard]),
                (at("-nvidia", "x86_64"), &[Nvidia]),
                (at("-nvidia", "arm64"), &[Nvidia]),
            ]
        }
        AmiFamily::Ubuntu => {
            let (release, disk) =
                if alias.name == "ubuntu2204" { ("22.04", "gp2") } else { ("24.04", "gp3") };
            let at = |arch| {
                format!(
                    "/aws/service/canonical/ubuntu/eks/{release}/{kubernetes}/stable/{}/{arch}/hvm/ebs-{disk}/ami-id",
                    number.unwrap_or("current")
                )
            };
            vec![(at("amd64"), &[Standard]), (at("arm64"), &[Standard])]
        }
        AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => {
            let year = alias.name.trim_start_matches("windows");
            vec![(
                format!(
                    "/aws/service/ami-windows-latest/Windows_Server-{year}-English-Core-EKS_Optimized-{kubernetes}/image_id"
                ),
                &[Standard],
            )]
        }
        AmiFamily::Custom => Vec::new(),
    }
}

/// A pattern for the names of an image's other releases. SSM names only the latest.
pub(super) fn other_releases(name: &str) -> Option<String> {
    let mut marks = name.rmatch_indices("-v").map(|(at, _)| name.split_at(at));
    let version = marks
        .find(|(_, rest)| rest.trim_start_matches("-v").starts_with(|c: char| c.is_ascii_digit()));
    version.or_else(|| name.rsplit_once('-')).map(|(series, _)| format!("{series}-*"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_alias_names_the_parameters_that_its_publisher_uses() {
        for (alias, index, expected) in [
            (
                "al2023@latest",
                4,
                "/aws/service/eks/optimized-ami/1.32/amazon-linux-2023/x86_64/neuron/recommended/image_id",
            ),
            (
                "al2023@v20240807",
                1,
                "/aws/service/eks/optimized-ami/1.32/amazon-linux-2023/arm64/standard/amazon-eks-node-al2023-arm64-standard-1.32-v20240807/image_id",
            ),
            (
                "al2@v20240807",
                2,
                "/aws/service/eks/optimized-ami/1.32/amazon-linux-2-gpu/amazon-eks-gpu-node-1.32-v20240807/image_id",
            ),
            (
                "bottlerocket@v1.40.0",
                3,
                "/aws/service/bottlerocket/aws-k8s-1.32-nvidia/arm64/1.40.0/image_id",
            ),
            (
                "ubuntu2404@latest",
                0,
                "/aws/service/canonical/ubuntu/eks/24.04/1.32/stable/current/amd64/hvm/ebs-gp3/ami-id",
            ),
            (
                "windows2022@latest",
                0,
                "/aws/service/ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.32/image_id",
            ),
        ] {
            assert_eq!(parameters(&AmiAlias::parse(alias).unwrap(), "1.32")[index].0, expected);
        }
    }

    #[test]
    fn other_releases_differ_only_in_the_release() {
        for (series, release) in [
            ("amazon-eks-node-al2023-x86_64-standard-1.34", "v20250101"),
            ("bottlerocket-aws-k8s-1.34-nvidia-x86_64", "v1.40.0-807acc8b"),
            (
                "ubuntu-eks/k8s_1.34/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server",
                "20250101.1",
            ),
            ("Windows_Server-2022-English-Core-EKS_Optimized-1.34", "2025.01.14"),
        ] {
            assert_eq!(other_releases(&format!("{series}-{release}")), Some(format!("{series}-*")));
        }
    }
}
