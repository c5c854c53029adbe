//! The one AWS SDK configuration, for the agent and the coordinator alike.
//!
//! The SDK's default chains fall back to the metadata address on any machine, and off EC2 that
//! address belongs to someone else. The chains built here reach it only if [`metadata_endpoint`]
//! allows.

use std::time::Duration;

use aws_config::{
    BehaviorVersion, Region, SdkConfig,
    ecs::EcsCredentialsProvider,
    environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider},
    imds::{self, credentials::ImdsCredentialsProvider, region::ImdsRegionProvider},
    meta::{credentials::CredentialsProviderChain, region::RegionProviderChain},
    profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider},
    provider_config::ProviderConfig,
    stalled_stream_protection::StalledStreamProtectionConfig,
    timeout::TimeoutConfig,
    web_identity_token::WebIdentityTokenCredentialsProvider,
};
use aws_credential_types::{
    credential_fn::provide_credentials_fn,
    provider::{SharedCredentialsProvider, error::CredentialsError},
};
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the 20 s of a long poll, and than a large CreateFleet.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(45);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(120);

/// What this process can tell about its machine without a socket.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// An endpoint that the user has named.
    pub endpoint: Option<String>,
    pub disabled: bool,
    pub ipv6: bool,
    pub sys_vendor: String,
    pub board_asset_tag: String,
    pub hypervisor_uuid: String,
}

impl Machine {
    /// Reads the environment and DMI. A container sees its host's DMI, so there is no host root.
    pub fn observe() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let is = |name, value| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        Self {
            endpoint: variable("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
            disabled: is("AWS_EC2_METADATA_DISABLED", "true"),
            ipv6: is("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ipv6"),
            sys_vendor: read("/sys/devices/virtual/dmi/id/sys_vendor"),
            board_asset_tag: read("/sys/devices/virtual/dmi/id/board_asset_tag"),
            hypervisor_uuid: read("/sys/hypervisor/uuid"),
        }
    }
}

/// Where the instance metadata service is, or `None` if it must not be tried.
pub fn metadata_endpoint(machine: &Machine) -> Option<String> {
    if let Some(endpoint) = &machine.endpoint {
        return Some(endpoint.trim_end_matches('/').to_owned());
    }
    let nitro = machine.sys_vendor.trim() == "Amazon EC2"
        || machine.board_asset_tag.trim().parse::<drover_protocol::InstanceId>().is_ok();
    let xen = machine.hypervisor_uuid.to_ascii_lowercase().starts_with("ec2");
    let address = if machine.ipv6 { "http://[fd00:ec2::254]" } else { "http://169.254.169.254" };
    ((nitro || xen) && !machine.disabled).then(|| address.to_owned())
}

/// The configuration for this machine, from the standard AWS variables and files.
pub async fn load() -> SdkConfig {
    load_with(metadata_endpoint(&Machine::observe()).as_deref(), None, None).await
}

/// As [`load`], given the outcome of [`metadata_endpoint`] and whatever else the caller knows.
pub async fn load_with(
    metadata: Option<&str>,
    region: Option<&str>,
    endpoint_url: Option<&str>,
) -> SdkConfig {
    drover_protocol::transport::install_crypto_provider();
    let proxy = proxy(|name| std::env::var(name).ok());
    let http = aws_smithy_http_client::Builder::new().build_with_connector_fn(
        move |settings, components| {
            let mut connector =
                Connector::builder().tls_provider(Provider::Rustls(CryptoMode::Ring));
            connector.set_connector_settings(settings.cloned());
            connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            connector.proxy_config(proxy.clone()).build()
        },
    );
    let providers = ProviderConfig::without_region()
        .with_http_client(http.clone())
        .with_behavior_version(Some(BehaviorVersion::latest()));
    let imds = metadata.and_then(|endpoint| {
        let builder = imds::Client::builder().configure(&providers).endpoint(endpoint);
        let builder = builder.inspect_err(|error| {
            tracing::warn!("the metadata endpoint {endpoint:?} is not a URL: {error}");
        });
        Some(builder.ok()?.build())
    });
    let region = match region {
        Some(region) => Some(Region::new(region.to_owned())),
        None => regions(&providers, imds.clone()).region().await,
    };
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .operation_attempt_timeout(ATTEMPT_TIMEOUT)
        .operation_timeout(OPERATION_TIMEOUT);
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(http)
        .timeout_config(timeouts.build())
        // It wakes ten times a second all through a long poll, and the time-outs cover a stall.
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .credentials_provider(credentials(&providers.with_region(region.clone()), imds))
        // Set even when there is none, or the loader would run its own chain.
        .region(region);
    if let Some(url) = endpoint_url {
        loader = loader.endpoint_url(url);
    }
    loader.load().await
}

/// The STS endpoint that goes with a configuration. `None` if it has no region.
pub fn sts(config: &SdkConfig) -> Option<drover_protocol::enrolment::Sts> {
    let region = config.region()?.to_string();
    let named = std::env::var("AWS_ENDPOINT_URL_STS").ok().filter(|url| !url.is_empty());
    let named = named.or_else(|| config.endpoint_url().map(str::to_owned));
    let url = named.unwrap_or_else(|| format!("https://sts.{region}.{}", domain(&region)));
    Some(drover_protocol::enrolment::Sts { url, region })
}

/// For HTTPS alone, so that the metadata service's credentials never pass through a proxy.
fn proxy(lookup: impl Fn(&str) -> Option<String>) -> ProxyConfig {
    let variable = |name: &str| {
        lookup(name).or_else(|| lookup(&name.to_lowercase())).filter(|value| !value.is_empty())
    };
    match variable("HTTPS_PROXY").map(ProxyConfig::https) {
        Some(Ok(proxy)) => proxy.no_proxy(variable("NO_PROXY").unwrap_or_default()),
        Some(Err(error)) => {
            tracing::warn!(
                "calling AWS directly, as HTTPS_PROXY is unusable: {error}; write it as http://HOST:PORT"
            );
            ProxyConfig::disabled()
        }
        None => ProxyConfig::disabled(),
    }
}

fn domain(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    }
}

fn regions(providers: &ProviderConfig, imds: Option<imds::Client>) -> RegionProviderChain {
    let chain = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::builder().configure(providers).build());
    match imds {
        Some(client) => chain.or_else(
            ImdsRegionProvider::builder().configure(providers).imds_client(client).build(),
        ),
        None => chain,
    }
}

fn credentials(providers: &ProviderConfig, imds: Option<imds::Client>) -> CredentialsProviderChain {
    const INSTANCE: &str = "Ec2InstanceMetadata";
    let instance = match imds {
        Some(client) => SharedCredentialsProvider::new(
            ImdsCredentialsProvider::builder().configure(providers).imds_client(client).build(),
        ),
        None => SharedCredentialsProvider::new(provide_credentials_fn(|| async {
            Err(CredentialsError::not_loaded("this machine is not an EC2 instance"))
        })),
    };
    // A profile can name the metadata service as its `credential_source`.
    let profile = ProfileFileCredentialsProvider::builder()
        .configure(providers)
        .with_custom_provider(INSTANCE, instance.clone());
    let web_identity = WebIdentityTokenCredentialsProvider::builder().configure(providers);
    CredentialsProviderChain::first_try(
        "Environment",
        EnvironmentVariableCredentialsProvider::new(),
    )
    .or_else("Profile", profile.build())
    .or_else("WebIdentityToken", web_identity.build())
    .or_else("EcsContainer", EcsCredentialsProvider::builder().configure(providers).build())
    .or_else(INSTANCE, instance)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vendor(name: &str) -> Machine {
        Machine { sys_vendor: format!("{name}\n"), ..Machine::default() }
    }

    #[test]
    fn a_machine_that_is_not_ec2_has_no_metadata_endpoint() {
        let other_xen = Machine { hypervisor_uuid: "4f0ec2aa-0000".into(), ..vendor("Xen") };
        for machine in [Machine::default(), vendor("Google"), vendor("QEMU"), other_xen] {
            assert_eq!(metadata_endpoint(&machine), None, "{machine:?}");
        }
    }

    #[test]
    fn nitro_and_xen_instances_are_recognised() {
        for machine in [
            vendor("Amazon EC2"),
            Machine { board_asset_tag: "i-0123456789abcdef0\n".into(), ..Machine::default() },
            Machine { hypervisor_uuid: "EC2E1916-9099".into(), ..vendor("Xen") },
        ] {
            assert!(metadata_endpoint(&machine).is_some(), "{machine:?}");
            assert_eq!(metadata_endpoint(&Machine { disabled: true, ..machine }), None);
        }
    }

    #[test]
    fn only_the_https_proxy_is_taken() {
        let with =
            |set: &str| proxy(|name| (name == set).then(|| "http://127.0.0.1:3128".to_owned()));
        assert!(!with("https_proxy").is_disabled());
        assert!(with("HTTP_PROXY").is_disabled());
    }

    #[test]
    fn a_named_endpoint_is_used_on_any_machine() {
        let machine = Machine { endpoint: Some("http://127.0.0.1:1338/".into()), ..vendor("QEMU") };
        assert_eq!(metadata_endpoint(&machine).unwrap(), "http://127.0.0.1:1338");
    }
}
