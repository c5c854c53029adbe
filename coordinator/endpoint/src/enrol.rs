//! Turns an agent's proof of identity into a certificate.
//!
//! The request to STS is built here, for a host chosen here. The agent supplies four values, each
//! checked to be a plain token, so it cannot change which headers count as signed.

use std::{net::IpAddr, time::Duration};

use drover_protocol::{
    CoordinatorReply,
    enrolment::{self, BINDING_HEADER, Proof, Sts},
    error_chain,
};
use rcgen::CertificateSigningRequestParams;
use serde::Deserialize;

use crate::{
    Applicant, Authority, Caller, Coordinator, Reason, Settings, Shared, in_time, limit::Rate,
};

/// A sixth of the 600 calls a second that STS allows an account by default.
const CALLS_PER_SECOND: u32 = 100;
const CALL_BURST: u32 = 200;
const STS_TIMEOUT: Duration = Duration::from_secs(10);
/// Session tokens are typically under 2 KiB, and AWS promises no limit.
const MAX_TOKEN: usize = 16 * 1024;

pub(crate) struct Enroller {
    settings: Settings,
    authority: Authority,
    http: reqwest::Client,
    calls: Rate,
}

enum Failure {
    /// Counts against the peer's address.
    FalseProof(Reason),
    Other(Reason),
}

impl<C: Coordinator> Shared<C> {
    pub(crate) async fn enrol(
        &self,
        from: IpAddr,
        csr: &str,
        proof: &Proof,
    ) -> Result<CoordinatorReply, Reason> {
        if !self.strangers.may_try(from) {
            return Err("too many false proofs have come from this address".to_owned());
        }
        self.certify(csr, proof).await.map_err(|failure| match failure {
            Failure::Other(reason) => reason,
            Failure::FalseProof(reason) => {
                self.strangers.failed(from);
                reason
            }
        })
    }

    async fn certify(&self, csr: &str, proof: &Proof) -> Result<CoordinatorReply, Failure> {
        let Enroller { settings, authority, .. } = &self.enroller;
        let request = CertificateSigningRequestParams::from_pem(csr)
            .map_err(|error| Failure::FalseProof(format!("bad certificate request: {error}")))?;
        let applicant = self.enroller.identify(csr, proof).await?;
        in_time(self.coordinator.admit(&applicant)).await.map_err(Failure::Other)?;
        let certificate = authority
            .certify(&applicant.instance_id, &request, settings.certificate_lifetime)
            .map_err(|error| Failure::Other(error_chain(&error)))?;
        tracing::info!(instance = %applicant.instance_id, "an agent enrolled");
        Ok(CoordinatorReply::Enrolled {
            certificate,
            valid_seconds: settings.certificate_lifetime.as_secs(),
        })
    }
}

impl Enroller {
    pub(crate) fn new(settings: Settings, authority: Authority) -> reqwest::Result<Self> {
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(STS_TIMEOUT);
        // As for every other call to AWS.
        if !settings.sts.url.starts_with("https:") {
            http = http.no_proxy();
        }
        Ok(Self {
            settings,
            authority,
            http: http.build()?,
            calls: Rate::new(CALLS_PER_SECOND, CALL_BURST),
        })
    }

    pub(crate) fn sts(&self) -> &Sts {
        &self.settings.sts
    }

    async fn identify(&self, csr: &str, proof: &Proof) -> Result<Applicant, Failure> {
        let authorization = authorization(proof, &self.sts().region)
            .ok_or_else(|| Failure::FalseProof("the proof of identity is malformed".to_owned()))?;
        if !self.calls.take() {
            return Err(Failure::Other("too many agents are enrolling at once".to_owned()));
        }
        let mut request = self
            .http
            .post(&self.sts().url)
            .header("content-type", enrolment::CONTENT_TYPE)
            .header("x-amz-date", &proof.date)
            .header(BINDING_HEADER, enrolment::binding(&self.settings.cluster, csr))
            .header("authorization", authorization);
        if let Some(token) = &proof.session_token {
            request = request.header("x-amz-security-token", token);
        }
        let unreachable = |error: reqwest::Error| {
            Failure::Other(format!("the coordinator cannot reach STS: {}", error_chain(&error)))
        };
        let reply = request.body(enrolment::BODY).send().await.map_err(unreachable)?;
        let status = reply.status();
        let body = reply.text().await.map_err(unreachable)?;
        match quick_xml::de::from_str::<Reply>(&body).unwrap_or_default() {
            Reply { get_caller_identity_result: Some(identity), .. } if status.is_success() => {
                applicant(&identity.arn).ok_or_else(|| {
                    Failure::FalseProof(format!(
                        "{} is not the role of an EC2 instance",
                        identity.arn
                    ))
                })
            }
            Reply { error: Some(error), .. }
                if status.is_client_error() && error.code != "Throttling" =>
            {
                Err(Failure::FalseProof(format!(
                    "STS rejected the proof ({}); check the node's clock, and that its agent is \
                     configured for the cluster {:?}",
                    error.code, self.settings.cluster
                )))
            }
            _ => Err(Failure::Other(format!("STS answered {status} and named no one"))),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    get_caller_identity_result: Option<CallerIdentity>,
    error: Option<StsError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CallerIdentity {
    arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StsError {
    code: String,
}

fn authorization(proof: &Proof, region: &str) -> Option<String> {
    let plain = |text: &str| {
        text.len() <= 128 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let token = proof.session_token.as_deref();
    let well_formed =
        [&proof.access_key_id, &proof.date, &proof.signature].into_iter().all(|part| plain(part))
            && token.is_none_or(|token| {
                token.len() <= MAX_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic())
            });
    let day = proof.date.get(..8).filter(|_| well_formed)?;
    let token_header = if token.is_some() { "x-amz-security-token;" } else { "" };
    Some(format!(
        "AWS4-HMAC-SHA256 Credential={}/{day}/{region}/sts/aws4_request, \
         SignedHeaders=content-type;host;x-amz-date;{token_header}{BINDING_HEADER}, Signature={}",
        proof.access_key_id, proof.signature
    ))
}

/// Reads `arn:PARTITION:sts::ACCOUNT:assumed-role/ROLE/INSTANCE`.
fn applicant(arn: &str) -> Option<Applicant> {
    let ["arn", _, "sts", "", account, resource] = arn.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (role, session) = resource.strip_prefix("assumed-role/")?.split_once('/')?;
    let caller = Caller { account: account.to_owned(), role: role.to_owned() };
    Some(Applicant { instance_id: session.parse().ok()?, caller: Some(caller) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_role_session_named_for_an_instance_is_an_applicant() {
        let caller = applicant("arn:aws-cn:sts::123:assumed-role/node/i-0abc").unwrap().caller;
        assert_eq!(caller, Some(Caller { account: "123".into(), role: "node".into() }));
        for arn in [
            "arn:aws:iam::123:user/i-0abc",
            "arn:aws:sts::123:federated-user/i-0abc",
            "arn:aws:sts::123:assumed-role/node/alice",
        ] {
            assert_eq!(applicant(arn), None, "{arn}");
        }
    }

    #[test]
    fn a_proof_with_anything_but_plain_tokens_is_malformed() {
        let proof = |signature: &str| Proof {
            access_key_id: "ASIA1".into(),
            date: "20300601T080000Z".into(),
            session_token: None,
            signature: signature.into(),
        };
        assert!(authorization(&proof("0f"), "eu-west-1").is_some());
        assert!(authorization(&proof("0f, SignedHeaders=host"), "eu-west-1").is_none());
    }
}
