//! Image selectors, and what each family of images implies.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Selects images. `alias`, `id` and `ssmParameter` each stand alone in their term.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.alias), has(self.id), has(self.ssmParameter), has(self.name) || has(self.tags)].filter(x, x).size() == 1",
    "message": "set one of alias, id and ssmParameter, or select by name and tags"
}]))]
pub struct AmiSelectorTerm {
    /// The EKS-optimised images of a family, as `FAMILY@VERSION`. The families are `al2023`, `al2`,
    /// `bottlerocket`, `ubuntu2204`, `ubuntu2404`, `windows2019`, `windows2022` and `windows2025`.
    /// The version is `latest` or a release such as `v20240807`; Windows has only `latest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// The image's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// An SSM parameter that holds the image's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssm_parameter: Option<String>,
    /// The image's name, with the wildcards `*` and `?`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// An account id, `self` or `amazon`. With `name`, the default is `self` and `amazon`, so that
    /// a stranger's image of the same name is never chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Tags that the image must have. Values take wildcards; an empty one matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
}

/// A kind of image, by the way it is told to join a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum AmiFamily {
    AL2023,
    AL2,
    Bottlerocket,
    Ubuntu,
    Windows2019,
    Windows2022,
    Windows2025,
    Custom,
}

impl AmiFamily {
    /// The value of the label `node.kubernetes.io/windows-build`; none for Linux.
    pub fn windows_build(self) -> Option<&'static str> {
        match self {
            Self::Windows2019 => Some("10.0.17763"),
            Self::Windows2022 => Some("10.0.20348"),
            Self::Windows2025 => Some("10.0.26100"),
            _ => None,
        }
    }

    /// Whether this is one of the Windows families.
    pub fn is_windows(self) -> bool {
        self.windows_build().is_some()
    }

    /// Whether cloud-init and systemd are there to take files, units and the agent.
    pub fn uses_cloud_init(self) -> bool {
        matches!(self, Self::AL2023 | Self::AL2 | Self::Ubuntu | Self::Custom)
    }

    /// Device names and GiB. The kubelet's data is on the last.
    pub(super) fn default_disks(self) -> &'static [(&'static str, u64)] {
        match self {
            Self::AL2023 | Self::AL2 => &[("/dev/xvda", 20)],
            Self::Bottlerocket => &[("/dev/xvda", 4), ("/dev/xvdb", 20)],
            Self::Ubuntu => &[("/dev/sda1", 20)],
            Self::Windows2019 | Self::Windows2022 | Self::Windows2025 => &[("/dev/sda1", 50)],
            Self::Custom => &[],
        }
    }
}

impl fmt::Display for AmiFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The variants are spelt as users write them.
        fmt::Debug::fmt(self, f)
    }
}

/// A parsed `FAMILY@VERSION`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AmiAlias {
    pub family: AmiFamily,
    /// The part before `@`, which for Ubuntu also gives the release.
    pub name: &'static str,
    /// The pinned release; none for `latest`.
    pub version: Option<String>,
}

impl AmiAlias {
    pub(super) const NAMES: [(&str, AmiFamily); 8] = [
        ("al2023", AmiFamily::AL2023),
        ("al2", AmiFamily::AL2),
        ("bottlerocket", AmiFamily::Bottlerocket),
        ("ubuntu2204", AmiFamily::Ubuntu),
        ("ubuntu2404", AmiFamily::Ubuntu),
        ("windows2019", AmiFamily::Windows2019),
        ("windows2022", AmiFamily::Windows2022),
        ("windows2025", AmiFamily::Windows2025),
    ];

    /// Reads an alias, if it has a known family and a version.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, version) = text.split_once('@').filter(|(_, version)| !version.is_empty())?;
        let (name, family) = Self::NAMES.into_iter().find(|(known, _)| *known == name)?;
        Some(Self { family, name, version: (version != "latest").then(|| version.to_owned()) })
    }
}
