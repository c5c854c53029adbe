//! Machine images: Amazon's, which SSM names, and the account's own.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::select::{Ids, Listing};
use crate::aws::account::Account;
use crate::aws::wire::{Params, Reply, new_id, tag_set};
use crate::aws::{ACCOUNT, Aws, Tags};

/// The account that publishes the EKS images.
const AMAZON: &str = "602401143452";

pub(in crate::aws) struct Image {
    pub(in crate::aws) id: String,
    pub(in crate::aws) architecture: String,
    name: String,
    owner: &'static str,
    created: Timestamp,
    tags: Tags,
}

impl Image {
    pub(in crate::aws) fn public(name: String, architecture: &str, created: Timestamp) -> Self {
        Self {
            id: new_id("ami"),
            architecture: architecture.into(),
            name,
            owner: AMAZON,
            created,
            tags: Tags::new(),
        }
    }

    pub(super) fn root_device(&self) -> &'static str {
        let on_sda = self.name.starts_with("Windows") || self.name.starts_with("ubuntu");
        if on_sda { "/dev/sda1" } else { "/dev/xvda" }
    }

    /// The size of the root volume's snapshot.
    pub(super) fn root_gib(&self) -> u64 {
        match (self.name.starts_with("bottlerocket"), self.name.contains("nvidia")) {
            (true, true) => 6,
            (true, false) => 2,
            (false, _) => 20,
        }
    }

    fn describe(&self) -> Value {
        json!({
            "imageId": self.id,
            "name": self.name,
            "architecture": self.architecture,
            "imageOwnerId": self.owner,
            "imageOwnerAlias": (self.owner == AMAZON).then_some("amazon"),
            "imageState": "available",
            "creationDate": format!("{:.3}", self.created),
            "rootDeviceName": self.root_device(),
            "blockDeviceMapping": [{"deviceName": self.root_device(), "ebs": {"volumeSize": self.root_gib()}}],
            "tagSet": tag_set(&self.tags),
        })
    }
}

impl Aws {
    /// Registers an image of the account's own, for `x86_64` or `arm64`, and returns its id.
    pub fn add_image(&self, name: &str, architecture: &str, tags: Tags) -> String {
        let image = Image {
            owner: ACCOUNT,
            tags,
            ..Image::public(name.into(), architecture, Timestamp::now())
        };
        let id = image.id.clone();
        self.lock().images.push(image);
        id
    }
}

pub(super) fn describe(account: &Account, params: &Value) -> Reply {
    const IMAGES: Listing = Listing {
        set: "imagesSet",
        page: 1000,
        filters: &[
            ("image-id", "/imageId"),
            ("name", "/name"),
            ("state", "/imageState"),
            ("architecture", "/architecture"),
            ("owner-id", "/imageOwnerId"),
        ],
        ids: Some(Ids { parameter: "ImageId", field: "imageId", missing: "InvalidAMIID.NotFound" }),
    };
    let owners = params["Owner"].texts();
    IMAGES.page(params, &account.images, |image| {
        let alias = if image.owner == AMAZON { "amazon" } else { "self" };
        (owners.is_empty() || owners.contains(&alias) || owners.contains(&image.owner))
            .then(|| image.describe())
    })
}
