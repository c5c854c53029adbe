//! NVIDIA's driver for dynamic resource allocation, as far as the scheduler sees it.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::resource::v1::{DeviceClass, ResourceSlice};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::kubelet::Kubelet;

const DRIVER: &str = "gpu.nvidia.com";

impl Kubelet {
    /// In a cluster that has the driver's DeviceClass, it takes the place of the device plugin.
    /// Returns whether it has.
    pub(super) async fn publish_gpus(&self, driver: Client) -> Result<bool> {
        let Some(gpu) = self.kind.gpu.as_ref().filter(|it| it.manufacturer == "nvidia") else {
            return Ok(false);
        };
        if Api::<DeviceClass>::all(driver.clone()).get_opt(DRIVER).await?.is_none() {
            return Ok(false);
        }
        let node = Api::<Node>::all(driver.clone()).get(&self.node).await?;
        let devices = (0..gpu.count).map(|index| {
            json!({
                "name": format!("gpu-{index}"),
                "attributes": {"type": {"string": "gpu"}, "productName": {"string": format!("NVIDIA {}", gpu.name.to_uppercase())}},
                "capacity": {"memory": {"value": format!("{}Mi", gpu.memory_mib)}},
            })
        });
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": node.metadata.uid});
        let slice = json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {"name": self.node, "ownerReferences": [owner]},
            "spec": {"driver": DRIVER, "nodeName": self.node, "pool": {"name": self.node, "generation": 1, "resourceSliceCount": 1}, "devices": devices.collect::<Vec<_>>()},
        });
        Api::<ResourceSlice>::all(driver)
            .patch(&self.node, &PatchParams::apply(DRIVER), &Patch::Apply(slice))
            .await?;
        Ok(true)
    }
}
