//! The DaemonSet controller. Its pods start at once, wherever they are let in and fit.

use serde_json::{Value, json};

use crate::api::{DAEMON_SETS, NODES, PODS, items};
use crate::ec2::NETWORK;
use crate::world::World;

const LOG_SHIPPER: &str = "logs";
const LOG_SHIPPER_MILLICORES: i64 = 100;

fn pod_spec(set: &str) -> Value {
    match set {
        NETWORK => {
            json!({"containers": [{"name": "main"}], "tolerations": [{"operator": "Exists"}]})
        }
        _ => {
            let requests = json!({"cpu": format!("{LOG_SHIPPER_MILLICORES}m")});
            json!({"containers": [{"name": "main", "resources": {"requests": requests}}]})
        }
    }
}

impl World {
    fn daemon_sets(&self) -> &'static [&'static str] {
        if self.scenario.has_log_shipper { &[NETWORK, LOG_SHIPPER] } else { &[NETWORK] }
    }

    pub fn create_daemon_sets(&mut self) {
        for set in self.daemon_sets() {
            let spec = json!({"selector": {}, "template": {"spec": pod_spec(set)}});
            self.create(
                DAEMON_SETS,
                json!({"metadata": {"namespace": "default", "name": set}, "spec": spec}),
            );
        }
    }

    pub fn has_daemon(&self, node: &str, set: &str) -> bool {
        self.objects
            .all_pods_on(node)
            .any(|pod| pod["metadata"]["ownerReferences"][0]["name"] == set)
    }

    pub fn daemon_millicores(&self, node: &str) -> i64 {
        if self.scenario.has_log_shipper && self.has_daemon(node, LOG_SHIPPER) {
            LOG_SHIPPER_MILLICORES
        } else {
            0
        }
    }

    fn admits(&self, node: &str, set: &str) -> bool {
        let taints =
            self.objects.get(NODES, node).map_or(&[][..], |it| items(&it["spec"]["taints"]));
        set == NETWORK
            || (taints.iter().all(|it| it["effect"] == "PreferNoSchedule")
                && self.free_millicores(node) >= LOG_SHIPPER_MILLICORES)
    }

    pub fn run_daemon_sets(&mut self) {
        for node in self.objects.names(NODES) {
            for set in self.daemon_sets() {
                if self.has_daemon(&node, set) || !self.admits(&node, set) {
                    continue;
                }
                let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": set, "uid": set, "controller": true});
                let metadata = json!({"namespace": "default", "name": format!("{set}-{node}"), "ownerReferences": [owner]});
                let mut pod = json!({"metadata": metadata, "spec": pod_spec(set), "status": {"phase": "Running"}});
                pod["spec"]["nodeName"] = node.as_str().into();
                self.create(PODS, pod);
            }
        }
    }
}
