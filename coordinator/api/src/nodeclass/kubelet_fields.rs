//! The fields of `KubeletConfiguration` that drover passes on unread. They are listed so that a
//! misspelt one is refused, where a kubelet would pass over it.

use schemars::Schema;
use serde_json::{Value, json};

/// The description of each.
pub const PASSED_THROUGH: &str = "Passed to the kubelet as it is. Only on AL2023.";

/// By type. `strings` is a list of text, and `objects` a list of maps.
const FIELDS: [(&str, &[&str]); 7] = [
    (
        "boolean",
        &[
            "cgroupsPerQOS",
            "enableContentionProfiling",
            "enableControllerAttachDetach",
            "enableDebugFlagsHandler",
            "enableDebuggingHandlers",
            "enableProfilingHandler",
            "enableServer",
            "enableSystemLogHandler",
            "enableSystemLogQuery",
            "failCgroupV1",
            "failSwapOn",
            "kernelMemcgNotification",
            "localStorageCapacityIsolation",
            "makeIPTablesUtilChains",
            "mergeDefaultEvictionSettings",
            "protectKernelDefaults",
            "rotateCertificates",
            "seccompDefault",
            "serializeImagePulls",
            "serverTLSBootstrap",
            "singleProcessOOMKill",
        ],
    ),
    (
        "integer",
        &[
            "containerLogMaxFiles",
            "containerLogMaxWorkers",
            "eventBurst",
            "eventRecordQPS",
            "healthzPort",
            "iptablesDropBit",
            "iptablesMasqueradeBit",
            "kubeAPIBurst",
            "kubeAPIQPS",
            "maxOpenFiles",
            "maxParallelImagePulls",
            "nodeLeaseDurationSeconds",
            "nodeStatusMaxImages",
            "oomScoreAdj",
            "podPidsLimit",
            "port",
            "readOnlyPort",
            "registryBurst",
            "registryPullQPS",
        ],
    ),
    ("number", &["memoryThrottlingFactor"]),
    (
        "string",
        &[
            "address",
            "cgroupDriver",
            "cgroupRoot",
            "clusterDomain",
            "configMapAndSecretChangeDetectionStrategy",
            "containerLogMaxSize",
            "containerLogMonitorInterval",
            "containerRuntimeEndpoint",
            "contentType",
            "cpuCFSQuotaPeriod",
            "cpuManagerPolicy",
            "cpuManagerReconcilePeriod",
            "evictionPressureTransitionPeriod",
            "fileCheckFrequency",
            "hairpinMode",
            "healthzBindAddress",
            "httpCheckFrequency",
            "imageMaximumGCAge",
            "imageMinimumGCAge",
            "imagePullCredentialsVerificationPolicy",
            "imageServiceEndpoint",
            "kubeReservedCgroup",
            "kubeletCgroups",
            "memoryManagerPolicy",
            "nodeStatusReportFrequency",
            "nodeStatusUpdateFrequency",
            "podCIDR",
            "podLogsDir",
            "reservedSystemCPUs",
            "resolvConf",
            "runtimeRequestTimeout",
            "showHiddenMetricsForVersion",
            "shutdownGracePeriod",
            "shutdownGracePeriodCriticalPods",
            "staticPodPath",
            "staticPodURL",
            "streamingConnectionIdleTimeout",
            "syncFrequency",
            "systemCgroups",
            "systemReservedCgroup",
            "tlsCertFile",
            "tlsMinVersion",
            "tlsPrivateKeyFile",
            "topologyManagerPolicy",
            "topologyManagerScope",
            "volumePluginDir",
            "volumeStatsAggPeriod",
        ],
    ),
    (
        "object",
        &[
            "authentication",
            "authorization",
            "cpuManagerPolicyOptions",
            "crashLoopBackOff",
            "evictionMinimumReclaim",
            "featureGates",
            "logging",
            "memorySwap",
            "qosReserved",
            "staticPodURLHeader",
            "topologyManagerPolicyOptions",
            "tracing",
            "userNamespaces",
        ],
    ),
    (
        "strings",
        &[
            "allowedUnsafeSysctls",
            "enforceNodeAllocatable",
            "preloadedImagesVerificationAllowlist",
            "tlsCipherSuites",
        ],
    ),
    ("objects", &["reservedMemory", "shutdownGracePeriodByPodPriority"]),
];

pub(super) fn is_known(field: &str) -> bool {
    FIELDS.iter().any(|(_, names)| names.contains(&field))
}

pub(super) fn add_to_schema(schema: &mut Schema) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    let object = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    for (kind, names) in FIELDS {
        let mut field = match kind {
            "object" => object.clone(),
            "objects" => json!({"type": "array", "items": object}),
            "strings" => json!({"type": "array", "items": {"type": "string"}}),
            _ => json!({"type": kind}),
        };
        field["description"] = PASSED_THROUGH.into();
        properties.extend(names.iter().map(|name| ((*name).to_owned(), field.clone())));
    }
}
