//! The volumes of StatefulSets. A pod, its claim, its volume and its attachment share one name.

use serde_json::json;

use crate::api::{ATTACHMENTS, CSI_NODES, NODES, PODS, text};
use crate::world::{Seconds, World, second};

const TIME_TO_DETACH: Seconds = 25;

impl World {
    pub fn create_volume(&mut self, name: &str) {
        if self.objects.get("persistentvolumes", name).is_none() {
            let csi = json!({"driver": "ebs.csi.aws.com", "volumeHandle": name});
            self.create(
                "persistentvolumes",
                json!({"metadata": {"name": name}, "spec": {"csi": csi}}),
            );
            let metadata = json!({"namespace": "default", "name": name});
            self.create(
                "persistentvolumeclaims",
                json!({"metadata": metadata, "spec": {"volumeName": name}}),
            );
        }
    }

    /// Returns whether the volume is attached to the node. It must first have left any other.
    pub fn attach(&mut self, volume: &str, node: &str) -> bool {
        if let Some(attachment) = self.objects.get(ATTACHMENTS, volume) {
            return attachment["spec"]["nodeName"] == node
                && attachment["metadata"]["deletionTimestamp"].is_null();
        }
        if self.objects.get(CSI_NODES, node).is_some() {
            let spec = json!({"attacher": "ebs.csi.aws.com", "nodeName": node, "source": {"persistentVolumeName": volume}});
            self.create(
                ATTACHMENTS,
                json!({"metadata": {"name": volume, "finalizers": ["attacher"]}, "spec": spec}),
            );
        }
        false
    }

    pub fn detach_volumes(&mut self) {
        for volume in self.objects.names(ATTACHMENTS) {
            let Some(attachment) = self.objects.get(ATTACHMENTS, &volume) else { continue };
            let node = text(&attachment["spec"]["nodeName"]);
            let is_used =
                self.objects.get(PODS, &volume).is_some_and(|pod| pod["spec"]["nodeName"] == node);
            match second(&attachment["metadata"]["deletionTimestamp"]) {
                None if !is_used => self.delete(ATTACHMENTS, &volume),
                Some(since) if self.is_due(since + TIME_TO_DETACH) => {
                    self.remove(ATTACHMENTS, &volume)
                }
                _ => {}
            }
        }
        for node in self.objects.names(CSI_NODES) {
            if self.objects.get(NODES, &node).is_none() {
                self.remove(CSI_NODES, &node);
            }
        }
    }
}
