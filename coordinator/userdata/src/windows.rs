//! Windows user data: one PowerShell block with the user's script, then the EKS bootstrap.

use crate::{Error, Node, kubelet};

const OPEN: &str = "<powershell>";
const CLOSE: &str = "</powershell>";

pub(crate) fn render(node: &Node<'_>, own: &str) -> Result<String, Error> {
    let own = own.trim_end();
    let own =
        own.strip_prefix(OPEN).and_then(|rest| rest.strip_suffix(CLOSE)).unwrap_or(own).trim();
    if [OPEN, CLOSE].iter().any(|tag| own.to_lowercase().contains(tag)) {
        return Err(Error::in_field(
            "userData",
            format!("give only a PowerShell script; drover adds {OPEN} and {CLOSE}"),
        ));
    }
    let cluster = node.cluster;
    let parameters = [
        ("EKSClusterName", cluster.name.clone()),
        ("APIServerEndpoint", cluster.endpoint.clone()),
        ("Base64ClusterCA", cluster.ca_bundle.clone()),
        ("DNSClusterIP", kubelet::dns_address(node).unwrap_or_default()),
        ("KubeletExtraArgs", kubelet::flags(node)),
    ];
    let set = parameters.iter().filter(|(_, value)| !value.is_empty());
    let arguments: String = set.map(|(name, value)| format!(" -{name} {}", quote(value))).collect();
    // The empty line ends a last statement of the user's that has a continuation mark.
    Ok(format!(
        "{OPEN}\n{own}\n\n& \"$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1\"{arguments}\n{CLOSE}\n"
    ))
}

/// A verbatim string. PowerShell also takes typographic quotation marks for `'`.
fn quote(text: &str) -> String {
    let marks = ['\'', '\u{2018}', '\u{2019}', '\u{201a}', '\u{201b}'];
    let doubled: String = text
        .chars()
        .flat_map(|c| std::iter::repeat_n(c, if marks.contains(&c) { 2 } else { 1 }))
        .collect();
    format!("'{doubled}'")
}
