//! What the API server asks of any object's name, and of the labels and taints that nodes will be
//! given.

use std::collections::BTreeSet;

use drover_api::labels::{ARCH, CAPACITY_TYPE, OS};

use super::schema::matches;
use crate::placeholder;
use crate::remark::{Report, found};
use crate::tree::Node;

const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const LABEL_KEY: &str =
    r"^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$";

const LABEL_RULE: &str = "a label's name and value each have up to 63 letters, digits and -_. and start and end with a letter or digit; correct it";

/// The labels that have one of a few values on every node that drover launches.
const CHOICES: [(&str, &[&str]); 4] = [
    (ARCH, &["amd64", "arm64"]),
    (CAPACITY_TYPE, &["on-demand", "spot", "reserved"]),
    (OS, &["linux", "windows"]),
    ("karpenter.k8s.aws/instance-tenancy", &["default", "dedicated"]),
];

fn is_open(text: &str) -> bool {
    placeholder::is_in(text) || text.contains("{{")
}

fn fits(pattern: &str, text: &str) -> bool {
    is_open(text) || matches(pattern, text)
}

pub(super) fn check(body: &Node, report: &mut Report) {
    if let Some(name) =
        body.get("metadata.name").filter(|it| it.as_str().is_some_and(|name| !fits(NAME, name)))
    {
        report.fault(
            &name.at,
            format_args!("{}; write lower-case letters, digits, - and .", found(name)),
        );
    }
    let maps = ["metadata.labels", "spec.template.metadata.labels"]
        .into_iter()
        .filter_map(|path| body.get(path));
    for (key, value) in maps.flat_map(Node::entries) {
        if !fits(LABEL_KEY, key) || !fits(LABEL_VALUE, value.text()) {
            report.fault(&value.at, LABEL_RULE);
        }
    }
    let items =
        |field| body.get(&format!("spec.template.spec.{field}")).into_iter().flat_map(Node::items);
    items("requirements").for_each(|it| requirement(it, report));
    let mut seen = BTreeSet::new();
    for taint in items("taints").chain(items("startupTaints")) {
        let [key, effect] = ["key", "effect"].map(|it| taint.str_at(it));
        if !seen.insert((key, effect)) {
            report.fault(
                &taint.at,
                format_args!(
                    "a node cannot have two taints of key {key} and effect {effect}; remove one"
                ),
            );
        }
    }
}

fn requirement(it: &Node, report: &mut Report) {
    let key = it.str_at("key");
    if !fits(LABEL_KEY, key) {
        report.fault(&it.nearest("key").at, LABEL_RULE);
    }
    let choices = CHOICES.iter().find(|known| known.0 == key && it.str_at("operator") == "In");
    let Some(((_, choices), values)) = choices.zip(it.get("values")) else { return };
    let is_offered = |it: &Node| is_open(it.text()) || choices.contains(&it.text());
    for value in values.items().iter().filter(|it| !is_offered(it)) {
        let message = format!(
            "drover launches no node with {key}={}; write {}",
            value.text(),
            choices.join(" or ")
        );
        if values.items().iter().any(is_offered) {
            report.warn(&value.at, message);
        } else {
            report.fault(&value.at, message);
        }
    }
}
