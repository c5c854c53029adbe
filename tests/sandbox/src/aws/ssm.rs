//! SSM `GetParameter`, and the releases of the public images that its parameters name.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::account::Account;
use super::ec2::Image;
use super::wire::{Params, Refusal, Reply};
use super::{Aws, REGION};

pub(super) fn handle(account: &Account, action: &str, params: &Value) -> Reply {
    if action != "GetParameter" {
        return Err(Refusal::unknown_action(action));
    }
    let name = params.required("Name")?;
    let value =
        account.parameters.get(name).ok_or_else(|| Refusal::new("ParameterNotFound", ""))?;
    Ok(json!({"Parameter": {
        "ARN": format!("arn:aws:ssm:{REGION}::parameter{name}"),
        "Name": name,
        "Type": "String",
        "DataType": "text",
        "Value": value,
        "Version": 1,
    }}))
}

impl Aws {
    pub fn put_parameter(&self, name: &str, value: &str) {
        self.lock().parameters.insert(name.to_owned(), value.to_owned());
    }

    /// Publishes a release, such as `v20260101`, of every public image and makes it the latest.
    /// Returns the ids of the new images.
    pub fn release_images(&self, release: &str, created: Timestamp) -> Vec<String> {
        let account = &mut *self.lock();
        let mut ids = Vec::new();
        for (name, arch, parameters) in public_images(&account.cluster.version, release) {
            let image = Image::public(name, arch, created);
            account.parameters.extend(parameters.into_iter().map(|name| (name, image.id.clone())));
            ids.push(image.id.clone());
            account.images.push(image);
        }
        ids
    }
}

/// The name, architecture and parameters of each image. Amazon Linux 2 ended with Kubernetes 1.32.
fn public_images(k8s: &str, release: &str) -> Vec<(String, &'static str, Vec<String>)> {
    let mut images = Vec::new();
    let number = release.trim_start_matches('v');
    for (arch, go_arch) in [("x86_64", "amd64"), ("arm64", "arm64")] {
        for variant in ["standard", "nvidia", "neuron"] {
            if (arch, variant) == ("arm64", "neuron") {
                continue;
            }
            let name = format!("amazon-eks-node-al2023-{arch}-{variant}-{k8s}-{release}");
            let base =
                format!("/aws/service/eks/optimized-ami/{k8s}/amazon-linux-2023/{arch}/{variant}");
            let parameters = ["recommended", &name].map(|at| format!("{base}/{at}/image_id"));
            images.push((name, arch, parameters.into()));
        }
        for variant in ["", "-nvidia"] {
            let base = format!("/aws/service/bottlerocket/aws-k8s-{k8s}{variant}/{arch}");
            let parameters = ["latest", number].map(|at| format!("{base}/{at}/image_id"));
            images.push((
                format!("bottlerocket-aws-k8s-{k8s}{variant}-{arch}-{release}"),
                arch,
                parameters.into(),
            ));
        }
        for (ubuntu, disk) in [("22.04", "gp2"), ("24.04", "gp3")] {
            let base = format!("/aws/service/canonical/ubuntu/eks/{ubuntu}/{k8s}/stable");
            let parameters = ["current", number]
                .map(|at| format!("{base}/{at}/{go_arch}/hvm/ebs-{disk}/ami-id"));
            images.push((
                format!("ubuntu-eks/k8s_{k8s}/ubuntu-{ubuntu}-{go_arch}-{number}"),
                arch,
                parameters.into(),
            ));
        }
    }
    for year in [2019, 2022, 2025] {
        let name = format!("Windows_Server-{year}-English-Core-EKS_Optimized-{k8s}");
        let parameter = format!("/aws/service/ami-windows-latest/{name}/image_id");
        images.push((format!("{name}-{number}"), "x86_64", vec![parameter]));
    }
    images
}
