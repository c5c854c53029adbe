//! Launch templates. Each has one version.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::select::{Ids, Listing};
use super::tags;
use crate::aws::account::Account;
use crate::aws::wire::{Params, Refusal, Reply, date, new_id, tag_set};
use crate::aws::{Aws, Launch, NODE_ROLE, Tags};

/// Counted before base64.
const LONGEST_USER_DATA: usize = 16 * 1024;
const NAME_NOT_FOUND: &str = "InvalidLaunchTemplateName.NotFoundException";

#[derive(Clone)]
pub(in crate::aws) struct Template {
    pub(super) id: String,
    pub(super) name: String,
    /// `LaunchTemplateData` as it was sent.
    pub(super) data: Value,
    pub(super) user_data: String,
    tags: Tags,
    created: Timestamp,
}

impl Template {
    pub(super) fn profile(&self) -> Option<&str> {
        let profile = &self.data["IamInstanceProfile"];
        profile["Name"].as_str().or_else(|| profile["Arn"].as_str()?.rsplit('/').next())
    }

    pub(super) fn security_groups(&self) -> impl Iterator<Item = &str> {
        let holders = self.data["NetworkInterface"].items().iter().chain([&self.data]);
        holders.flat_map(|holder| holder["SecurityGroupId"].texts())
    }

    pub(super) fn disk_gib(&self) -> Option<u64> {
        let mappings = self.data["BlockDeviceMapping"].items().iter();
        mappings.filter_map(|mapping| mapping["Ebs"]["VolumeSize"].number()).max()
    }

    pub(super) fn reservation_id(&self) -> Option<&str> {
        self.data["CapacityReservationSpecification"]["CapacityReservationTarget"]["CapacityReservationId"].as_str()
    }

    /// A template that someone other than drover made.
    pub(super) fn by_hand(name: &str, image_id: &str, launch: &Launch) -> Self {
        Self {
            id: new_id("lt"),
            name: name.to_owned(),
            data: json!({"ImageId": image_id, "IamInstanceProfile": {"Name": NODE_ROLE}}),
            user_data: launch.user_data.clone(),
            tags: launch.tags.clone(),
            created: Timestamp::now(),
        }
    }

    fn describe(&self) -> Value {
        json!({
            "launchTemplateId": self.id,
            "launchTemplateName": self.name,
            "createTime": date(self.created),
            "defaultVersionNumber": 1,
            "latestVersionNumber": 1,
            "tagSet": tag_set(&self.tags),
        })
    }
}

impl Aws {
    /// Makes a launch template with the user data of `launch`, tagged with its tags, and dated `created`.
    pub fn add_launch_template(&self, name: &str, launch: &Launch, created: Timestamp) {
        let account = &mut *self.lock();
        let image = account.image_for(&launch.instance_type);
        account.templates.push(Template { created, ..Template::by_hand(name, &image, launch) });
    }

    /// The name of each launch template, with its `LaunchTemplateData` as it was sent.
    pub fn launch_templates(&self) -> Vec<(String, Value)> {
        self.lock().templates.iter().map(|it| (it.name.clone(), it.data.clone())).collect()
    }

    /// Deletes a launch template, as someone at the console would.
    pub fn delete_launch_template(&self, name: &str) {
        self.lock().templates.retain(|it| it.name != name);
    }
}

/// The template that `params` names by `LaunchTemplateId` or `LaunchTemplateName`.
pub(super) fn find<'a>(account: &'a Account, params: &Value) -> Result<&'a Template, Refusal> {
    let (wanted, code) = match params["LaunchTemplateId"].as_str() {
        Some(id) => (id, "InvalidLaunchTemplateId.NotFound"),
        None => (params.required("LaunchTemplateName")?, NAME_NOT_FOUND),
    };
    let found = account.templates.iter().find(|it| it.id == wanted || it.name == wanted);
    found.ok_or_else(|| {
        Refusal::new(code, format!("The specified launch template, {wanted}, does not exist."))
    })
}

pub(super) fn check_version(version: &str) -> Result<(), Refusal> {
    let missing = || {
        Refusal::new(
            "InvalidLaunchTemplateId.VersionNotFound",
            format!("There is no version {version}."),
        )
    };
    ["1", "$Latest", "$Default"].contains(&version).then_some(()).ok_or_else(missing)
}

pub(super) fn create(account: &mut Account, params: &Value) -> Reply {
    let (name, data) = (params.required("LaunchTemplateName")?, &params["LaunchTemplateData"]);
    let legal = |c: char| c.is_ascii_alphanumeric() || "().-/_".contains(c);
    if !(3..=128).contains(&name.len()) || !name.chars().all(legal) {
        return Err(Refusal::new("InvalidLaunchTemplateName.MalformedException", name));
    }
    if account.templates.iter().any(|it| it.name == name) {
        let message = "Launch template name already in use.";
        return Err(Refusal::new("InvalidLaunchTemplateName.AlreadyExistsException", message));
    }
    let malformed = |message| Refusal::new("InvalidUserData.Malformed", message);
    let user_data = BASE64_STANDARD.decode(data["UserData"].text());
    let user_data = user_data.map_err(|_| malformed("Invalid BASE64 encoding of user data."))?;
    if user_data.len() > LONGEST_USER_DATA {
        return Err(malformed("User data is limited to 16384 bytes."));
    }
    tags::specified(account, data, "instance")?;
    let template = Template {
        id: new_id("lt"),
        name: name.to_owned(),
        data: data.clone(),
        user_data: String::from_utf8_lossy(&user_data).into_owned(),
        tags: tags::specified(account, params, "launch-template")?,
        created: Timestamp::now(),
    };
    let reply = json!({"launchTemplate": template.describe()});
    account.templates.push(template);
    Ok(reply)
}

pub(super) fn delete(account: &mut Account, params: &Value) -> Reply {
    let template = find(account, params)?.describe();
    account.templates.retain(|it| template["launchTemplateId"] != it.id);
    Ok(json!({"launchTemplate": template}))
}

pub(super) fn describe(account: &Account, params: &Value) -> Reply {
    const TEMPLATES: Listing = Listing {
        set: "launchTemplates",
        page: 200,
        filters: &[("launch-template-name", "/launchTemplateName")],
        ids: Some(Ids {
            parameter: "LaunchTemplateName",
            field: "launchTemplateName",
            missing: NAME_NOT_FOUND,
        }),
    };
    TEMPLATES.page(params, &account.templates, |template| Some(template.describe()))
}

pub(super) fn describe_versions(account: &Account, params: &Value) -> Reply {
    let template = find(account, params)?;
    params["LaunchTemplateVersion"].texts().into_iter().try_for_each(check_version)?;
    Ok(json!({"launchTemplateVersionSet": [{
        "launchTemplateId": template.id,
        "launchTemplateName": template.name,
        "versionNumber": 1,
        "defaultVersion": true,
        "createTime": date(template.created),
        "launchTemplateData": {
            "imageId": template.data["ImageId"],
            "iamInstanceProfile": template.profile().map(|name| json!({"name": name})),
            "userData": BASE64_STANDARD.encode(&template.user_data),
        },
    }]}))
}
