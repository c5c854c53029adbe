//! Checks Signature Version 4, in the Authorization header or in a presigned query.
//!
//! This is written from AWS's description and shares no code with the SDK's signer.

use std::collections::BTreeMap;
use std::fmt::Write;

use axum::http::request::Parts;
use jiff::{SignedDuration, Timestamp};
use ring::{digest, hmac};

use super::REGION;
use super::wire::Refusal;

/// How far a signature's time may be from AWS's. STS ignores a longer `X-Amz-Expires`.
const LIFETIME: SignedDuration = SignedDuration::from_mins(15);

/// What a request says about its own signature.
pub(super) struct Signed {
    pub(super) access_key: String,
    pub(super) service: String,
    pub(super) session_token: Option<String>,
    scope: String,
    time: String,
    headers: String,
    signature: String,
}

impl Signed {
    pub(super) fn read(request: &Parts) -> Option<Self> {
        let mut fields: BTreeMap<String, String> = query(request).collect();
        if let Some(authorization) = header(request, "authorization") {
            for field in authorization.strip_prefix("AWS4-HMAC-SHA256 ")?.split(',') {
                let (name, value) = field.trim().split_once('=')?;
                fields.insert(format!("X-Amz-{name}"), value.to_owned());
            }
        }
        let mut take = |name: &str| fields.remove(name).or_else(|| header(request, name));
        let credential = take("X-Amz-Credential")?;
        let (access_key, scope) = credential.split_once('/')?;
        Some(Self {
            access_key: access_key.to_owned(),
            service: scope.split('/').nth(2)?.to_owned(),
            scope: scope.to_owned(),
            session_token: take("X-Amz-Security-Token"),
            time: take("X-Amz-Date")?,
            headers: take("X-Amz-SignedHeaders")?,
            signature: take("X-Amz-Signature")?,
        })
    }

    pub(super) fn verify(
        &self,
        request: &Parts,
        body: &[u8],
        secret: &str,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let refuse = |message: &str| Err(Refusal::new("SignatureDoesNotMatch", message));
        let time = self.time.parse::<Timestamp>();
        if !time.is_ok_and(|time| now.duration_since(time).abs() <= LIFETIME) {
            return refuse("Signature expired.");
        }
        if self.scope.split('/').nth(1) != Some(REGION) {
            return refuse("Credential should be scoped to a valid region.");
        }
        let canonical = sha256(self.canonical_request(request, body).as_bytes());
        let text = format!("AWS4-HMAC-SHA256\n{}\n{}\n{canonical}", self.time, self.scope);
        let first_key = format!("AWS4{secret}").into_bytes();
        let expected = self.scope.split('/').chain([text.as_str()]).fold(first_key, |key, part| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        });
        if hex::encode(expected) != self.signature {
            return refuse(
                "The request signature we calculated does not match the one you provided.",
            );
        }
        Ok(())
    }

    fn canonical_request(&self, request: &Parts, body: &[u8]) -> String {
        let unsigned = query(request).filter(|(key, _)| key != "X-Amz-Signature");
        let mut pairs: Vec<_> =
            unsigned.map(|(key, value)| (encode(&key), encode(&value))).collect();
        pairs.sort();
        let pairs: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let path: Vec<_> = request.uri.path().split('/').map(encode).collect();
        let mut text = format!("{}\n{}\n{}\n", request.method, path.join("/"), pairs.join("&"));
        for name in self.headers.split(';') {
            let value = header(request, name).unwrap_or_default();
            let _ =
                writeln!(text, "{name}:{}", value.split_whitespace().collect::<Vec<_>>().join(" "));
        }
        format!("{text}\n{}\n{}", self.headers, sha256(body))
    }
}

fn query(request: &Parts) -> impl Iterator<Item = (String, String)> {
    form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).into_owned()
}

pub(super) fn header(request: &Parts, name: &str) -> Option<String> {
    let values: Vec<_> =
        request.headers.get_all(name).iter().filter_map(|v| v.to_str().ok()).collect();
    (!values.is_empty()).then(|| values.join(","))
}

/// Percent-encodes all but the unreserved characters of RFC 3986, from which forms differ in three.
fn encode(text: &str) -> String {
    let form: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
    form.replace('+', "%20").replace('*', "%2A").replace("%7E", "~")
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The case "get-vanilla" of AWS's Signature Version 4 test suite.
    fn verify(host: &str, secret: &str, now: &str) -> Result<(), Refusal> {
        let authorization = "AWS4-HMAC-SHA256 \
            Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, SignedHeaders=host;x-amz-date, \
            Signature=5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31";
        let request = axum::http::Request::get("/")
            .header("host", host)
            .header("x-amz-date", "20150830T123600Z")
            .header("authorization", authorization);
        let (request, ()) = request.body(()).unwrap().into_parts();
        Signed::read(&request).unwrap().verify(&request, b"", secret, now.parse().unwrap())
    }

    #[test]
    fn only_the_right_secret_host_and_time_pass() {
        let (host, secret) = ("example.amazonaws.com", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY");
        assert_eq!(verify(host, secret, "2015-08-30T12:40:00Z"), Ok(()));
        assert!(verify(host, "another", "2015-08-30T12:40:00Z").is_err());
        assert!(verify("another", secret, "2015-08-30T12:40:00Z").is_err());
        assert!(verify(host, secret, "2015-08-30T12:52:00Z").is_err());
    }
}
