//! Names what a plan leaves out that could take up room, so that nothing is underpriced in silence.

use std::fmt;

use drover_import::{Document, suggestion};
use drover_planner::Snapshot;
use drover_planner::scheduling::daemon_sets_without_nodes;
use jiff::Timestamp;
use serde::Serialize;

/// Groups that are not Kubernetes' own, and of which no object makes a pod.
const HARMLESS_GROUPS: [&str; 11] = [
    "cert-manager.io",
    "drover.dev",
    "elbv2.k8s.aws",
    "external-secrets.io",
    "karpenter.sh",
    "kueue.x-k8s.io",
    "networking.istio.io",
    "secrets-store.csi.x-k8s.io",
    "security.istio.io",
    "traefik.io",
    "vpcresources.k8s.aws",
];
const HARMLESS_KINDS: [&str; 7] = [
    "ControllerRevision",
    "PodMonitor",
    "PrometheusRule",
    "SealedSecret",
    "ServiceMonitor",
    "TriggerAuthentication",
    "VerticalPodAutoscaler",
];

#[derive(Serialize)]
pub(super) struct Skipped {
    /// `KIND/NAME`, or `DaemonSet/NAMESPACE/NAME`.
    object: String,
    reason: String,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("no room is planned for {}: {}", self.object, self.reason);
        f.write_str(&text.replace(char::is_control, " "))
    }
}

impl Skipped {
    pub fn new(document: &Document, reason: impl Into<String>) -> Self {
        Self { object: format!("{}/{}", document.kind(), document.name()), reason: reason.into() }
    }

    /// For a document of a group and kind that is not among those `read`.
    pub fn unread(document: &Document, group: &str, read: &[(&str, &str)]) -> Option<Self> {
        let kind = document.kind();
        let is_builtin = !group.contains('.') || group.ends_with(".k8s.io");
        let meant = suggestion(kind, read.iter().map(|it| it.1)).unwrap_or(kind);
        let reason =
            match read.iter().find(|it| it.1 == meant).filter(|it| is_builtin || it.0 == group) {
                Some((own, _)) if meant == kind && own.is_empty() => {
                    "its apiVersion should be v1".to_owned()
                }
                Some((own, _)) if meant == kind => {
                    format!("its apiVersion should be of the group {own}")
                }
                Some(_) => format!("there is no such kind; did you mean {meant}?"),
                None if HARMLESS_GROUPS.contains(&group) || HARMLESS_KINDS.contains(&kind) => {
                    return None;
                }
                None if is_builtin && !document.has_field("containers") => return None,
                None => {
                    "drover does not read this kind, and it may make pods; add those to the input"
                        .to_owned()
                }
            };
        Some(Self::new(document, reason))
    }

    pub fn daemon_sets(snapshot: &Snapshot, now: Timestamp) -> impl Iterator<Item = Self> {
        daemon_sets_without_nodes(snapshot, now).into_iter().map(|name| Self {
            object: format!("DaemonSet/{name}"),
            reason:
                "its selectors and tolerations suit no pool, so it will not run on drover's nodes"
                    .to_owned(),
        })
    }
}
