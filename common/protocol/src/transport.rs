//! QUIC and TLS set-up for both ends.
//!
//! One private authority signs both sides. The coordinator's certificate is for a fixed name and
//! for servers only, so the address that agents dial can be anything and no agent can pose as it.

use std::{sync::Arc, time::Duration};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

/// Changes only if the framing does; new fields and messages need no new version.
pub const ALPN: &[u8] = b"drover/1";
pub const SERVER_NAME: &str = "coordinator.drover.internal";

pub const DIAL_TIMEOUT: Duration = Duration::from_secs(8);
/// An agent dials again after a random part of a wait that doubles, from the first to the last.
pub const FIRST_RETRY: Duration = Duration::from_millis(500);
/// At 5,000 nodes this is some 1,000 attempts a second, most of them refused cheaply.
pub const LAST_RETRY: Duration = Duration::from_secs(10);

/// Well inside the 120 s after which a Network Load Balancer forgets a UDP flow.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT_MS: u32 = 20_000;
/// Exchanges that one peer may have under way: a few batches of relayed messages.
const MAX_STREAMS: u32 = 32;
/// Bounds what one peer can make the other buffer, over all its streams.
const RECEIVE_WINDOW: u32 = 512 * 1024;

/// A certificate, followed by any intermediates, and its private key, as PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{what} is unusable: {cause}")]
pub struct TlsError {
    what: &'static str,
    cause: String,
}

fn unusable<E: std::fmt::Display>(what: &'static str) -> impl Fn(E) -> TlsError {
    move |cause| TlsError { what, cause: cause.to_string() }
}

/// Makes ring the provider for libraries that ask for the process's default. Safe to repeat.
pub fn install_crypto_provider() {
    let _already_installed = provider().install_default();
}

/// The agent's side. Without an identity the connection is good only for enrolling.
pub fn client_config(
    ca: &str,
    identity: Option<&Identity>,
) -> Result<quinn::ClientConfig, TlsError> {
    let builder = rustls::ClientConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(unusable("TLS 1.3"))?
        .with_root_certificates(roots(ca)?);
    let mut tls = match identity.map(Identity::parse).transpose()? {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => builder
            .with_client_auth_cert(chain, key)
            .map_err(unusable("the agent's certificate"))?,
    };
    tls.alpn_protocols = vec![ALPN.to_vec()];
    let tls = QuicClientConfig::try_from(tls).map_err(unusable("the cipher suite"))?;
    let mut transport = transport();
    transport.keep_alive_interval(Some(KEEP_ALIVE));
    let mut config = quinn::ClientConfig::new(Arc::new(tls));
    config.transport_config(Arc::new(transport));
    Ok(config)
}

/// The coordinator's side. A peer may come with no certificate, but not with a bad one.
pub fn server_config(ca: &str, identity: &Identity) -> Result<quinn::ServerConfig, TlsError> {
    let verifier =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots(ca)?), provider().into())
            .allow_unauthenticated()
            .build()
            .map_err(unusable("the CA certificate"))?;
    let (chain, key) = identity.parse()?;
    let mut tls = rustls::ServerConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(unusable("TLS 1.3"))?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)
        .map_err(unusable("the coordinator's certificate"))?;
    tls.alpn_protocols = vec![ALPN.to_vec()];
    // A resumed session would skip the check of the certificate's expiry.
    tls.send_tls13_tickets = 0;
    let tls = QuicServerConfig::try_from(tls).map_err(unusable("the cipher suite"))?;
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
    config.transport_config(Arc::new(transport()));
    Ok(config)
}

impl Identity {
    fn parse(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), TlsError> {
        let chain: Result<_, _> =
            CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect();
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes());
        Ok((chain.map_err(unusable("the certificate"))?, key.map_err(unusable("the private key"))?))
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the one provider in the build"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn roots(ca: &str) -> Result<RootCertStore, TlsError> {
    const WHAT: &str = "the CA certificate";
    // PEM pasted into a config file is often indented.
    let ca: Vec<&str> = ca.lines().map(str::trim).collect();
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(ca.join("\n").as_bytes()) {
        roots.add(certificate.map_err(unusable(WHAT))?).map_err(unusable(WHAT))?;
    }
    if roots.is_empty() {
        return Err(unusable(WHAT)("it has no -----BEGIN CERTIFICATE----- block"));
    }
    Ok(roots)
}

fn transport() -> quinn::TransportConfig {
    let mut transport = quinn::TransportConfig::default();
    transport
        .max_idle_timeout(Some(quinn::VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        .max_concurrent_uni_streams(0u32.into())
        .receive_window(RECEIVE_WINDOW.into())
        .datagram_receive_buffer_size(None)
        // Messages are small, so probing for larger packets would only cost.
        .mtu_discovery_config(None);
    transport
}
