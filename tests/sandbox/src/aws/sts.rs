//! Who a caller is and what it may do, and STS `GetCallerIdentity`.
//!
//! There is one user with every right. Each instance also has keys of its own, for a session of its
//! profile's role that is named after the instance.

use axum::http::request::Parts;
use jiff::Timestamp;
use serde_json::json;

use super::account::Account;
use super::sigv4::Signed;
use super::wire::{Refusal, Reply};
use super::{ACCOUNT, State};

#[derive(Clone, Debug)]
pub(super) struct Keys {
    pub(super) access: String,
    pub(super) secret: String,
    pub(super) session_token: Option<String>,
}

impl Keys {
    pub(super) fn for_user() -> Self {
        Self {
            access: format!("SANDBOX{:013X}", fastrand::u64(..1 << 52)),
            secret: random(),
            session_token: None,
        }
    }

    pub(super) fn for_session() -> Self {
        Self { session_token: Some(random()), ..Self::for_user() }
    }
}

/// With the characters that real secrets have and that URLs must escape.
fn random() -> String {
    format!("{:016x}/{:016x}+=", fastrand::u64(..), fastrand::u64(..))
}

pub(super) struct Caller {
    pub(super) instance: Option<String>,
    arn: String,
    user_id: String,
}

impl Caller {
    /// A node's role reads EC2, and uses the queue and its lifecycle hooks.
    pub(super) fn authorize(&self, service: &str, action: &str) -> Result<(), Refusal> {
        let nodes_may = matches!(service, "sts" | "sqs" | "autoscaling")
            || (service == "ec2" && action.starts_with("Describe"));
        if self.instance.is_none() || nodes_may {
            return Ok(());
        }
        let code = if service == "ec2" { "UnauthorizedOperation" } else { "AccessDenied" };
        Err(Refusal::new(
            code,
            format!("{} is not authorized to perform {service}:{action}", self.arn),
        ))
    }
}

pub(super) fn authenticate(
    account: &Account,
    signed: &Signed,
    request: &Parts,
    body: &[u8],
) -> Result<Caller, Refusal> {
    let known = find(account, &signed.access_key)
        .filter(|(keys, _)| keys.session_token == signed.session_token);
    let (keys, caller) = known.ok_or_else(|| {
        Refusal::new(
            "InvalidClientTokenId",
            "The security token included in the request is invalid.",
        )
    })?;
    signed.verify(request, body, &keys.secret, Timestamp::now())?;
    Ok(caller)
}

fn find<'a>(account: &'a Account, access_key: &str) -> Option<(&'a Keys, Caller)> {
    if account.user.access == access_key {
        let arn = format!("arn:aws:iam::{ACCOUNT}:user/sandbox");
        return Some((
            &account.user,
            Caller { instance: None, arn, user_id: "AIDASANDBOX".into() },
        ));
    }
    let mut instances = account.instances.iter().filter(|it| it.state != State::Terminated);
    let instance = instances.find(|it| it.keys.access == access_key)?;
    let (id, role) = (&instance.id, account.role_of(instance)?);
    let arn = format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{id}");
    Some((
        &instance.keys,
        Caller { instance: Some(id.clone()), arn, user_id: format!("AROASANDBOX:{id}") },
    ))
}

pub(super) fn handle(caller: &Caller, action: &str) -> Reply {
    match action {
        "GetCallerIdentity" => {
            Ok(json!({"Account": ACCOUNT, "Arn": caller.arn, "UserId": caller.user_id}))
        }
        _ => Err(Refusal::unknown_action(action)),
    }
}
