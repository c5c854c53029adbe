//! Gets a certificate by proving, through STS, which instance this is.
//!
//! The key is new each time and never leaves memory.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use drover_protocol::enrolment::{self, Proof, Sts};
use drover_protocol::transport::Identity;
use drover_protocol::{AgentRequest, CoordinatorReply, ask};
use jiff::Timestamp;
use quinn::Connection;
use rcgen::{CertificateParams, KeyPair};

use crate::context::Agent;

const TIMEOUT: Duration = Duration::from_secs(25);

pub(crate) struct Enrolment {
    pub identity: Identity,
    /// Wall-clock time, because the monotonic clock stands still while an instance hibernates.
    pub renew_at: SystemTime,
}

impl Agent {
    pub(crate) async fn enrol(&self, connection: &Connection) -> Result<Enrolment> {
        let CoordinatorReply::Challenge(sts) =
            ask(connection, &AgentRequest::Challenge, TIMEOUT).await?
        else {
            bail!("the coordinator named no STS endpoint");
        };
        let provider = self.sdk.credentials_provider().context("there are no AWS credentials")?;
        let credentials = tokio::time::timeout(TIMEOUT, provider.provide_credentials()).await?;
        let credentials = credentials
            .context("there are no AWS credentials; give the instance an instance profile")?;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let csr = CertificateParams::default().serialize_request(&key)?.pem()?;
        let binding = enrolment::binding(self.config.cluster.as_deref().unwrap_or_default(), &csr);
        let proof = prove(credentials, &sts, &binding, SystemTime::now())?;
        match ask(connection, &AgentRequest::Enrol { csr, proof }, TIMEOUT).await? {
            CoordinatorReply::Enrolled { certificate, valid_seconds } => {
                // Scattered, so that nodes launched together do not renew together.
                let share = 0.5 + fastrand::f64() / 4.0;
                let lifetime = Duration::from_secs(valid_seconds.min(u32::MAX.into()));
                let identity = Identity { certificate, key: key.serialize_pem() };
                Ok(Enrolment { identity, renew_at: SystemTime::now() + lifetime.mul_f64(share) })
            }
            CoordinatorReply::Refused { reason } => bail!("the coordinator refused: {reason}"),
            _ => bail!("the coordinator's answer is not one that this version knows"),
        }
    }
}

fn prove(credentials: Credentials, sts: &Sts, binding: &str, now: SystemTime) -> Result<Proof> {
    let identity = credentials.clone().into();
    let params = v4::SigningParams::builder().identity(&identity).region(&sts.region).name("sts");
    let params = params.time(now).settings(SigningSettings::default()).build()?;
    let headers = [("content-type", enrolment::CONTENT_TYPE), (enrolment::BINDING_HEADER, binding)];
    let body = SignableBody::Bytes(enrolment::BODY.as_bytes());
    let request = SignableRequest::new("POST", &sts.url, headers.into_iter(), body)?;
    let (_, signature) = sign(request, &params.into())?.into_parts();
    Ok(Proof {
        access_key_id: credentials.access_key_id().to_owned(),
        date: Timestamp::try_from(now)?.strftime("%Y%m%dT%H%M%SZ").to_string(),
        session_token: credentials.session_token().map(str::to_owned),
        signature,
    })
}
