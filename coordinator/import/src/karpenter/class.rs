//! EC2NodeClass v1 and v1beta1, and AWSNodeTemplate, which is also a Provisioner's inline `provider`.

use serde_json::json;

use crate::manifest::{default_subnets, iam_name};
use crate::remark::Report;
use crate::tree::Node;

/// Each family as drover spells it, and the alias of its latest images.
const FAMILIES: [(&str, Option<&str>); 8] = [
    ("AL2", Some("al2")),
    ("AL2023", Some("al2023")),
    ("Bottlerocket", Some("bottlerocket")),
    ("Custom", None),
    ("Ubuntu", Some("ubuntu2204")),
    ("Windows2019", Some("windows2019")),
    ("Windows2022", Some("windows2022")),
    ("Windows2025", Some("windows2025")),
];

/// Brings an EC2NodeClass's spec up to date. `is_old` is for the versions before v1.
pub(super) fn update(spec: &mut Node, is_old: bool, report: &mut Report) {
    refuse_blank(spec, "SelectorTerms", report);
    for field in ["role", "instanceProfile"] {
        let name = spec.take(field).map(iam_name);
        spec.put(field, name);
    }
    images(spec, report);
    if spec.get("launchTemplate").is_some() || !is_old {
        return;
    }
    if spec.set_default("metadataOptions.httpPutResponseHopLimit", 2) {
        report.note(&spec.at, "httpPutResponseHopLimit: 2, this version's default, is written out; drover's is 1, which keeps pods off the metadata service");
    }
}

/// A selector whose values are all empty must not pass for none, which would select by default.
fn refuse_blank(spec: &Node, ending: &str, report: &mut Report) {
    for (_, selector) in spec.entries().iter().filter(|it| it.0.ends_with(ending)) {
        let mut terms = selector.items().iter().chain([selector]);
        if let Some(term) = terms.find(|it| it.is_blank() && it.has_key(&|_| true)) {
            report.fault(
                &term.at,
                "its values are empty, as when a variable is not set; fill them in, or remove it",
            );
        }
    }
}

/// Without terms, the older versions took the family's latest images.
fn images(spec: &mut Node, report: &mut Report) {
    let Some(family) = spec.get("amiFamily").cloned() else { return };
    let known = FAMILIES.iter().find(|(name, _)| name.eq_ignore_ascii_case(family.text()));
    if let Some((name, _)) = known {
        spec.put("amiFamily", family.at.node(*name));
    }
    if spec.get("amiSelectorTerms").is_some_and(|it| !it.is_blank())
        || spec.get("launchTemplate").is_some()
    {
        return;
    }
    let Some(alias) = known.and_then(|(_, alias)| *alias) else {
        spec.set("amiSelectorTerms", json!([{"id": "${AMI_ID}"}]));
        return report.note(&family.at, "no image is selected; fill in ${AMI_ID}");
    };
    spec.put("amiSelectorTerms", family.at.node(json!([{"alias": format!("{alias}@latest")}])));
    match alias {
        "ubuntu2204" => report.changed(&family.at, "nodes get Ubuntu 22.04 (ubuntu2204@latest), where Karpenter chose 20.04"),
        "al2" => report.note(&family.at, "the images are al2@latest, of which there are none after Kubernetes 1.32; plan a move to al2023"),
        _ => {}
    }
}

/// The spec of a class for that of an AWSNodeTemplate.
pub(super) fn from_template(mut spec: Node, report: &mut Report) -> Node {
    spec.take_any(&["apiVersion", "kind"]);
    refuse_blank(&spec, "Selector", report);
    for (old, new) in [
        ("subnetSelector", "subnetSelectorTerms"),
        ("securityGroupSelector", "securityGroupSelectorTerms"),
        ("amiSelector", "amiSelectorTerms"),
    ] {
        let terms =
            spec.take(old).and_then(|selector| terms(selector, old == "amiSelector", report));
        spec.put(new, terms);
    }
    default_subnets(&mut spec, report);
    if spec.get("launchTemplate").is_none() {
        spec.set_default("amiFamily", "AL2");
        if spec.get("instanceProfile").is_none() {
            report.note(&spec.at, "no instanceProfile is named, so nodes get the coordinator's default; set that, or add role or instanceProfile");
        }
    }
    update(&mut spec, true, report);
    spec
}

/// A selector was one map of tags and special keys. Commas in a value meant "any of".
fn terms(selector: Node, is_image: bool, report: &mut Report) -> Option<Node> {
    /// The schema's limit on terms. Any more are reported there.
    const MOST: usize = 31;
    let at = selector.at.clone();
    let mut terms = vec![at.map()];
    for (key, value) in report.entries(Some(selector)) {
        let field = match key.as_str() {
            "aws-ids" | "aws::ids" => Some("id"),
            "aws::name" | "name" if is_image => Some("name"),
            "aws::owners" => Some("owner"),
            _ => None,
        };
        let choices =
            terms.iter().flat_map(|term| value.text().split(',').map(move |choice| (term, choice)));
        let widened = choices.take(MOST).map(|(term, choice)| {
            let (mut term, choice) = (term.clone(), value.at.node(choice.trim()));
            match field {
                Some(field) => term.put(field, choice),
                None => term.put_entry("tags", &key, choice),
            }
            term
        });
        terms = widened.collect();
    }
    // An id says all there is to say, and must stand alone in an image's term.
    for term in terms.iter_mut().filter(|term| is_image && term.get("id").is_some()) {
        *term = at.object([("id", term.take("id"))]);
    }
    Some(at.list(terms)).filter(|it| !it.is_blank())
}
