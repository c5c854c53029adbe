//! The cluster's private certificate authority, and what its certificates mean.
//!
//! An agent's certificate has its instance id as common name, and is good for clients only.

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

pub struct Authority {
    certificate: String,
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
        let key = KeyPair::generate()?;
        let mut params = named(&format!("drover {cluster}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self::from_pem(&params.self_signed(&key)?.pem(), &key.serialize_pem())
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
        Ok(Self {
            certificate: certificate.to_owned(),
            issuer,
        })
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
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
        params
            .distinguished_name
            .push(DnType::CommonName, SERVER_NAME);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Identity {
            certificate,
            key: key.serialize_pem(),
        })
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
    use super::*;

    #[test]
    fn a_stored_authority_loads_only_with_its_own_key() {
        let (one, other) = (
            Authority::generate("a").unwrap(),
            Authority::generate("a").unwrap(),
        );
        assert!(Authority::from_pem(one.certificate_pem(), &one.key_pem()).is_ok());
        let mixed = Authority::from_pem(one.certificate_pem(), &other.key_pem());
        assert!(matches!(mixed, Err(AuthorityError::Mismatched)));
    }
}
