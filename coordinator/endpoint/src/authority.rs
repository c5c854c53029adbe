//! The cluster's private certificate authority, and what its certificates mean.
//!
//! An agent's certificate has its instance id as common name, and is good for clients only.
//!
//! Running nodes trust the authority that their user data named. So a new authority comes with a
//! bridge: its own name and key, signed by the old one, whose key can then be thrown away.

use std::time::{Duration, SystemTime};

use drover_protocol::{
    InstanceId,
    transport::{Identity, SERVER_NAME},
};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};

/// A node that has just booted may not have set its clock yet.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// The longest chain of intermediates that rustls follows.
const MOST_BRIDGES: usize = 6;
const PEM_END: &str = "-----END CERTIFICATE-----";

pub struct Authority {
    certificate: String,
    /// As PEM, newest first.
    bridges: Vec<String>,
    issuer: Issuer<'static, KeyPair>,
}

#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error("the certificate authority is unusable")]
    Unusable(#[from] rcgen::Error),
    #[error("the certificate authority's key does not belong to its certificate; restore the pair")]
    Mismatched,
}

impl Authority {
    /// A new authority. It does not expire, because every node's user data holds its certificate.
    pub fn generate(cluster: &str) -> Result<Self, AuthorityError> {
        let key = new_key()?;
        let params = signer(&format!("drover {cluster}"));
        Self::from_pem(&params.self_signed(&key)?.pem(), &key.serialize_pem())
    }

    /// A successor with a new key. Nodes that trust this authority, or one of the five before it,
    /// accept the successor's server. The successor accepts none of their certificates, so their
    /// agents enrol again.
    pub fn rotate(&self) -> Result<Self, AuthorityError> {
        let key = new_key()?;
        let params = signer(&format!("drover {}", Timestamp::now()));
        let bridges = params.signed_by(&key, &self.issuer)?.pem() + &self.bridges_pem();
        let successor = Self::from_pem(&params.self_signed(&key)?.pem(), &key.serialize_pem())?;
        Ok(successor.with_bridges(&bridges))
    }

    /// Restores what [`Self::bridges_pem`] gave.
    pub fn with_bridges(self, pem: &str) -> Self {
        let blocks = pem.split_inclusive(PEM_END).filter(|block| block.ends_with(PEM_END));
        let bridges =
            blocks.take(MOST_BRIDGES).map(|block| format!("{}\n", block.trim())).collect();
        Self { bridges, ..self }
    }

    pub fn bridges_pem(&self) -> String {
        self.bridges.concat()
    }

    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, AuthorityError> {
        let issuer = Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?;
        let holds_key =
            x509_parser::pem::parse_x509_pem(certificate.as_bytes()).is_ok_and(|(_, pem)| {
                let parsed = pem.parse_x509();
                parsed.is_ok_and(|parsed| {
                    parsed.public_key().raw == issuer.key().subject_public_key_info()
                })
            });
        if !holds_key {
            return Err(AuthorityError::Mismatched);
        }
        Ok(Self { certificate: certificate.to_owned(), bridges: Vec::new(), issuer })
    }

    /// What agents are given to trust.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// Its key is never stored, so the certificate needs no expiry either.
    pub(crate) fn server_identity(&self) -> Result<Identity, AuthorityError> {
        let key = new_key()?;
        let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &self.issuer)?.pem() + &self.bridges_pem();
        Ok(Identity { certificate, key: key.serialize_pem() })
    }

    /// Takes the request's key and nothing else from it.
    pub(crate) fn certify(
        &self,
        instance: &InstanceId,
        request: &CertificateSigningRequestParams,
        lifetime: Duration,
    ) -> Result<String, AuthorityError> {
        let now = SystemTime::now();
        let mut params = named(instance.as_str());
        params.not_before = (now - CLOCK_SKEW).into();
        params.not_after = (now + lifetime).into();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&request.public_key, &self.issuer)?.pem())
    }
}

/// rcgen's own choice is P-384, with which a handshake takes ring many times as long.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn signer(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// The instance that a verified certificate names, and when it expires.
pub(crate) fn subject(certificate: &[u8]) -> Option<(InstanceId, Timestamp)> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let name = parsed.subject().iter_common_name().next()?.as_str().ok()?;
    let expires = Timestamp::from_second(parsed.validity().not_after.timestamp()).ok()?;
    Some((name.parse().ok()?, expires))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use drover_protocol::transport::{client_config, server_config};

    use super::*;

    async fn is_accepted(server: &Authority, trusted: &str) -> bool {
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        let config = server_config(server.certificate_pem(), &server.server_identity().unwrap());
        let server = quinn::Endpoint::server(config.unwrap(), address).unwrap();
        let (client, config) =
            (quinn::Endpoint::client(address).unwrap(), client_config(trusted, None).unwrap());
        let dial = client.connect_with(config, server.local_addr().unwrap(), SERVER_NAME).unwrap();
        let (dialled, _) = tokio::join!(dial, async { server.accept().await.unwrap().await });
        dialled.is_ok()
    }

    #[tokio::test]
    async fn a_node_accepts_the_coordinator_through_six_rotations_but_not_a_stranger() {
        let mut authority = Authority::generate("a").unwrap();
        let first = authority.certificate_pem().to_owned();
        for rotations in 1..=MOST_BRIDGES + 1 {
            let next = authority.rotate().unwrap();
            let stored = Authority::from_pem(next.certificate_pem(), &next.key_pem()).unwrap();
            let next = stored.with_bridges(&next.bridges_pem());
            assert!(is_accepted(&next, next.certificate_pem()).await);
            assert!(is_accepted(&next, authority.certificate_pem()).await);
            assert_eq!(is_accepted(&next, &first).await, rotations <= MOST_BRIDGES);
            assert!(
                !is_accepted(&authority, next.certificate_pem()).await,
                "the old key is worthless to a new node"
            );
            authority = next;
        }
        let stranger = Authority::generate("a").unwrap().rotate().unwrap();
        assert!(!is_accepted(&stranger, &first).await);
    }

    #[tokio::test]
    async fn an_authority_that_was_stored_with_a_p384_key_still_serves_and_rotates() {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
        let trusted = signer("drover a").self_signed(&key).unwrap().pem();
        let stored = Authority::from_pem(&trusted, &key.serialize_pem()).unwrap();
        assert!(is_accepted(&stored, &trusted).await);
        assert!(is_accepted(&stored.rotate().unwrap(), &trusted).await);
    }

    #[test]
    fn a_stored_authority_loads_only_with_its_own_key() {
        let (one, other) = (Authority::generate("a").unwrap(), Authority::generate("a").unwrap());
        assert!(Authority::from_pem(one.certificate_pem(), &one.key_pem()).is_ok());
        let mixed = Authority::from_pem(one.certificate_pem(), &other.key_pem());
        assert!(matches!(mixed, Err(AuthorityError::Mismatched)));
    }
}
