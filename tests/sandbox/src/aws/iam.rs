//! IAM instance profiles. The account has one role, and starts with a profile of the same name.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::account::Account;
use super::wire::{Params, Refusal, Reply, date};
use super::{ACCOUNT, Aws, NODE_ROLE};

pub(super) struct Profile {
    path: String,
    pub(super) role: Option<String>,
    tags: Value,
    created: Timestamp,
}

impl Profile {
    pub(super) fn for_nodes() -> Self {
        Self {
            path: "/".into(),
            role: Some(NODE_ROLE.into()),
            tags: Value::Null,
            created: Timestamp::now(),
        }
    }

    pub(super) fn arn(&self, name: &str) -> String {
        format!("arn:aws:iam::{ACCOUNT}:instance-profile{}{name}", self.path)
    }

    fn describe(&self, name: &str) -> Value {
        let roles = self.role.iter().map(|role| {
            json!({
                "RoleName": role,
                "RoleId": "AROASANDBOX",
                "Arn": format!("arn:aws:iam::{ACCOUNT}:role/{role}"),
                "Path": "/",
                "CreateDate": date(self.created),
            })
        });
        json!({"InstanceProfile": {
            "InstanceProfileName": name,
            "InstanceProfileId": "AIPASANDBOX",
            "Arn": self.arn(name),
            "Path": self.path,
            "CreateDate": date(self.created),
            "Roles": roles.collect::<Value>(),
            "Tags": self.tags,
        }})
    }
}

impl Aws {
    /// The names of the account's instance profiles.
    pub fn instance_profiles(&self) -> Vec<String> {
        self.lock().profiles.keys().cloned().collect()
    }
}

pub(super) fn handle(account: &mut Account, action: &str, params: &Value) -> Reply {
    let name = params["InstanceProfileName"].text();
    let missing =
        || Refusal::new("NoSuchEntity", format!("Instance Profile {name} cannot be found."));
    match action {
        "GetInstanceProfile" => Ok(account.profiles.get(name).ok_or_else(missing)?.describe(name)),
        "CreateInstanceProfile" => create(account, name, params),
        "AddRoleToInstanceProfile" => add_role(
            account.profiles.get_mut(name).ok_or_else(missing)?,
            params.required("RoleName")?,
        ),
        "RemoveRoleFromInstanceProfile" => {
            let role = &mut account.profiles.get_mut(name).ok_or_else(missing)?.role;
            role.take_if(|it| params["RoleName"] == *it).map(|_| Value::Null).ok_or_else(missing)
        }
        "DeleteInstanceProfile"
            if account.profiles.get(name).ok_or_else(missing)?.role.is_some() =>
        {
            Err(Refusal::new("DeleteConflict", "Remove the profile's role first."))
        }
        "DeleteInstanceProfile" => {
            account.profiles.remove(name).map(|_| Value::Null).ok_or_else(missing)
        }
        "ListInstanceProfiles" => {
            let within = account
                .profiles
                .iter()
                .filter(|it| it.1.path.starts_with(params["PathPrefix"].text()));
            let profiles = within.map(|(name, it)| it.describe(name)["InstanceProfile"].take());
            Ok(json!({"InstanceProfiles": profiles.collect::<Value>(), "IsTruncated": false}))
        }
        _ => Err(Refusal::unknown_action(action)),
    }
}

fn create(account: &mut Account, name: &str, params: &Value) -> Reply {
    if account.profiles.contains_key(name) {
        return Err(Refusal::new(
            "EntityAlreadyExists",
            format!("Instance Profile {name} already exists."),
        ));
    }
    let path = params["Path"].as_str().unwrap_or("/").to_owned();
    let profile = Profile {
        path,
        role: None,
        tags: params["Tags"]["member"].clone(),
        created: Timestamp::now(),
    };
    Ok(account.profiles.entry(name.to_owned()).or_insert(profile).describe(name))
}

fn add_role(profile: &mut Profile, role: &str) -> Reply {
    if role != NODE_ROLE {
        return Err(Refusal::new(
            "NoSuchEntity",
            format!("The role with name {role} cannot be found."),
        ));
    }
    match profile.role.replace(role.to_owned()) {
        Some(_) => Err(Refusal::new("LimitExceeded", "An instance profile holds only one role.")),
        None => Ok(Value::Null),
    }
}
