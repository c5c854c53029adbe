//! Why a call to AWS did not do what was asked.

use std::fmt::Write;
use std::time::Duration;

use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

/// A failed operation. Its text names the action, the cause and, where there is one, the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// AWS understood the call and did not carry it out.
    #[error("AWS refused {action} with {code}: {message}{}", advice(action, code))]
    Refused { action: &'static str, code: String, message: String },
    /// The call may or may not have taken effect.
    #[error("{action} got no usable answer: {cause}")]
    Unanswered { action: &'static str, cause: String },
    #[error(
        "AWS is throttling {action}, whose rate limit is shared with every tool in the account"
    )]
    Throttled { action: &'static str },
    #[error("{action} is held back for {} s to stay inside EC2's rate limit", wait.as_secs())]
    HeldBack { action: &'static str, wait: Duration },
    #[error(
        "instance {0} lacks the tags of one that drover launched for this cluster, so drover leaves it alone"
    )]
    NotOurs(String),
    /// This is no proof that the instance is gone: a new one can take minutes to be listed.
    #[error("EC2 does not list instance {0}; it is either very new or long terminated")]
    NotVisible(String),
    #[error("{0}")]
    Settings(String),
}

impl Error {
    pub(crate) fn from_sdk<E>(action: &'static str, error: &SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let status = error.raw_response().map(|response| response.status());
        let message = steady(error.message().unwrap_or_default());
        match error.code() {
            Some(code) if is_throttle(code) => Self::Throttled { action },
            Some(code) if status.is_some_and(|it| it.is_client_error()) || is_shortage(code) => {
                Self::Refused { action, code: code.to_owned(), message }
            }
            Some(code) => Self::Unanswered { action, cause: format!("{code}: {message}") },
            None => Self::Unanswered { action, cause: chain(error) },
        }
    }

    /// AWS's code, if it refused the call.
    pub(crate) fn code(&self) -> Option<&str> {
        match self {
            Self::Refused { code, .. } => Some(code),
            _ => None,
        }
    }
}

pub(crate) fn is_throttle(code: &str) -> bool {
    [
        "RequestLimitExceeded",
        "RequestResourceCountExceeded",
        "Throttling",
        "ThrottlingException",
        "TooManyRequestsException",
    ]
    .contains(&code)
}

pub(crate) fn is_denial(code: &str) -> bool {
    ["UnauthorizedOperation", "AccessDenied", "AccessDeniedException"].contains(&code)
}

/// EC2 reports a lack of capacity as a server error, though it is as definite as any refusal.
fn is_shortage(code: &str) -> bool {
    code.starts_with("Insufficient") || code == "UnfulfillableCapacity"
}

fn advice(action: &str, code: &str) -> String {
    if is_denial(code) {
        format!("; allow {action} in the coordinator's IAM policy")
    } else {
        String::new()
    }
}

/// Drops the blob that differs in every denial, and would make each one a new status to write.
pub(crate) fn steady(message: &str) -> String {
    let text = message.split("Encoded authorization failure message").next().unwrap_or(message);
    text.trim_end().trim_end_matches('.').to_owned()
}

fn chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let _ = write!(text, ": {cause}");
    }
    text
}
