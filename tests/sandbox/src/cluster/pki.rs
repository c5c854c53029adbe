//! The cluster's certificate authority, and the identities that it issues as kubeconfigs.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use serde_json::json;

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    server_url: String,
}

/// A certificate and its key, as PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Authority {
    pub(super) fn new(server_url: String) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "kubernetes");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(
            params,
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        )?;
        Ok(Self { issuer, server_url })
    }

    pub(crate) fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub(crate) fn server_url(&self) -> &str {
        &self.server_url
    }

    pub(crate) fn server_identity(&self) -> Result<Identity> {
        let params = CertificateParams::new(["127.0.0.1".to_owned()])?;
        self.issue(params, "kube-apiserver", ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub(crate) fn node_kubeconfig(&self, node: &str) -> Result<String> {
        self.kubeconfig(&format!("system:node:{node}"), "system:nodes")
    }

    pub(crate) fn admin_kubeconfig(&self, user: &str) -> Result<String> {
        self.kubeconfig(user, "system:masters")
    }

    pub(crate) fn kubeconfig(&self, user: &str, group: &str) -> Result<String> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::OrganizationName, group);
        let identity = self.issue(params, user, ExtendedKeyUsagePurpose::ClientAuth)?;
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "user"}}],
            "clusters": [{"name": "sandbox", "cluster": {
                "server": self.server_url,
                "certificate-authority-data": BASE64_STANDARD.encode(self.pem()),
            }}],
            "users": [{"name": "user", "user": {
                "client-certificate-data": BASE64_STANDARD.encode(identity.certificate),
                "client-key-data": BASE64_STANDARD.encode(identity.key),
            }}],
        });
        Ok(format!("{config:#}\n"))
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        name: &str,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<Identity> {
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages.push(usage);
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Identity { certificate, key: key.serialize_pem() })
    }
}

pub(crate) async fn connect(kubeconfig: &str) -> Result<kube::Client> {
    let kubeconfig: Kubeconfig = serde_json::from_str(kubeconfig)?;
    let mut config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // The caller's HTTPS_PROXY must not see loopback traffic.
    config.proxy_url = None;
    Ok(config.try_into()?)
}
