//! What nodes must be told about their cluster: given in settings, or else asked of EKS.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_userdata::Cluster;

use crate::Error;
use crate::api::Api;

/// The cluster that a [`Cloud`](crate::Cloud) works for. With `endpoint`, `ca_bundle`,
/// `service_cidr` and `version` all given, EKS is never asked, and the cluster need not be one of its.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub cluster_name: String,
    /// The API server's URL, as nodes reach it.
    pub endpoint: Option<String>,
    /// The API server's CA, as PEM or base64 of PEM.
    pub ca_bundle: Option<String>,
    pub service_cidr: Option<String>,
    /// The Kubernetes version that image aliases resolve for, such as `1.34`.
    pub version: Option<String>,
    /// For classes with neither `role` nor `instanceProfile`.
    pub default_instance_profile: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    pub cluster: Cluster,
    /// `MAJOR.MINOR`.
    pub version: String,
    /// The group that EKS made for the cluster, if EKS was asked.
    pub security_group: Option<String>,
    /// The cluster's ARN, if EKS was asked and has zonal shift turned on for it.
    pub shiftable: Option<String>,
}

pub(crate) async fn discover(api: &Api, given: &Settings) -> Result<Facts, Error> {
    let mut settings = given.clone();
    if [&given.endpoint, &given.ca_bundle, &given.service_cidr, &given.version]
        .iter()
        .all(|it| it.is_some())
    {
        return check(settings);
    }
    let name = &given.cluster_name;
    let reply = api.call("eks:DescribeCluster", api.eks.describe_cluster().name(name).send()).await;
    let reply = reply.map_err(|error| match error.code() {
        Some("ResourceNotFoundException") => Error::Settings(format!(
            "EKS has no cluster {name:?} in {}; correct the name or region or, for a cluster that is not EKS, \
             give its endpoint, CA bundle, service CIDR and version",
            api.region
        )),
        _ => error,
    })?;
    let (mut security_group, mut shiftable) = (None, None);
    if let Some(eks) = reply.cluster {
        shiftable =
            eks.arn.filter(|_| eks.zonal_shift_config.is_some_and(|it| it.enabled == Some(true)));
        security_group = eks.resources_vpc_config.and_then(|it| it.cluster_security_group_id);
        let cidr = eks
            .kubernetes_network_config
            .and_then(|it| it.service_ipv6_cidr.or(it.service_ipv4_cidr));
        settings.endpoint = settings.endpoint.or(eks.endpoint);
        settings.ca_bundle =
            settings.ca_bundle.or(eks.certificate_authority.and_then(|it| it.data));
        settings.service_cidr = settings.service_cidr.or(cidr);
        settings.version = settings.version.or(eks.version);
    }
    Ok(Facts { security_group, shiftable, ..check(settings)? })
}

/// A mistake here would otherwise show only as nodes that never join.
fn check(settings: Settings) -> Result<Facts, Error> {
    let wrong = |what: &str, form: &str| {
        Error::Settings(format!("the cluster's {what} is missing or malformed; give {form}"))
    };
    let endpoint = settings.endpoint.filter(|url| url.starts_with("https://"));
    let cluster = Cluster {
        name: settings.cluster_name,
        endpoint: endpoint.ok_or_else(|| wrong("endpoint", "a URL that starts with https://"))?,
        ca_bundle: settings
            .ca_bundle
            .as_deref()
            .and_then(ca_bundle)
            .ok_or_else(|| wrong("CA bundle", "PEM, or base64 of PEM"))?,
        service_cidr: settings.service_cidr.unwrap_or_default(),
    };
    cluster.dns_address().ok_or_else(|| wrong("service CIDR", "a block such as 10.100.0.0/16"))?;
    let version = settings
        .version
        .as_deref()
        .and_then(minor_version)
        .ok_or_else(|| wrong("version", "one such as 1.34"))?;
    Ok(Facts { cluster, version, security_group: None, shiftable: None })
}

fn ca_bundle(text: &str) -> Option<String> {
    if text.contains("-----BEGIN") {
        return Some(BASE64_STANDARD.encode(text.trim_start_matches('\u{feff}')));
    }
    // `base64` wraps its output in lines.
    let joined: String = text.split_whitespace().collect();
    BASE64_STANDARD.decode(&joined).is_ok_and(|pem| !pem.is_empty()).then_some(joined)
}

fn minor_version(text: &str) -> Option<String> {
    let mut numbers =
        text.trim_start_matches('v').split(['.', '+', '-']).map(|part| part.parse::<u16>().ok());
    Some(format!("{}.{}", numbers.next()??, numbers.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given() -> Settings {
        Settings {
            cluster_name: "prod".into(),
            endpoint: Some("https://api.example.test".into()),
            ca_bundle: Some("LS0tLS1C\r\nRUdJTg==\n".into()),
            service_cidr: Some("100.64.0.0/13".into()),
            version: Some("v1.34.3-eks-1".into()),
            default_instance_profile: None,
        }
    }

    #[test]
    fn settings_are_taken_in_the_forms_that_tools_print() {
        let facts = check(given()).unwrap();
        assert_eq!(
            (facts.version.as_str(), facts.cluster.ca_bundle.as_str()),
            ("1.34", "LS0tLS1CRUdJTg==")
        );
        let pem = check(Settings { ca_bundle: Some("-----BEGIN".into()), ..given() }).unwrap();
        assert_eq!(pem.cluster, facts.cluster);
    }

    #[test]
    fn a_malformed_setting_is_named() {
        for (settings, name) in [
            (Settings { endpoint: Some("api.example.test".into()), ..given() }, "endpoint"),
            (Settings { ca_bundle: Some("/etc/ca.crt".into()), ..given() }, "CA bundle"),
            (Settings { service_cidr: Some("10.0.0.0".into()), ..given() }, "service CIDR"),
            (Settings { version: Some("latest".into()), ..given() }, "version"),
        ] {
            assert!(check(settings).unwrap_err().to_string().contains(name), "{name}");
        }
    }
}
