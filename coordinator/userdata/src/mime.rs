//! Reads a user's user data into parts, and writes parts as one MIME document.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mailparse::ParsedMail;
use serde_json::Value;

use crate::Error;

pub(crate) const SCRIPT: &str = "text/x-shellscript";
pub(crate) const CLOUD_CONFIG: &str = "text/cloud-config";
pub(crate) const NODE_CONFIG: &str = "application/node.eks.aws";

/// The bytes that fill one 76-character line of base64.
const BASE64_LINE_BYTES: usize = 57;

pub(crate) struct Part {
    pub content_type: String,
    /// Whole header lines other than type and encoding, such as `Merge-Type`.
    other_headers: String,
    body: Vec<u8>,
}

impl Part {
    pub(crate) fn new(content_type: &str, body: String) -> Self {
        Self {
            content_type: content_type.to_owned(),
            other_headers: String::new(),
            body: body.into_bytes(),
        }
    }

    /// nodeadm stops at a NodeConfig that it cannot read, and cloud-init drops such a configuration.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let what = match self.content_type.as_str() {
            NODE_CONFIG => "NodeConfig",
            CLOUD_CONFIG => "cloud-config",
            _ => return Ok(()),
        };
        let wrong = |cause: &dyn std::fmt::Display| {
            Error::in_field("userData", format!("its {what} cannot be read: {cause}"))
        };
        // Both take the last of a repeated key.
        let options = serde_saphyr::options! {
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
            with_snippet: false,
        };
        let text = String::from_utf8_lossy(&self.body);
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options)
            .map_err(|error| wrong(&error))?;
        match documents.iter().find(|it| !it.is_null()) {
            Some(first) if !first.is_object() => Err(wrong(&"it is not a map of keys")),
            first if what == "NodeConfig" && first.is_none_or(|it| it["kind"] != what) => {
                Err(wrong(&"it lacks the line `kind: NodeConfig`"))
            }
            _ => Ok(()),
        }
    }

    fn write(&self) -> String {
        let Self { content_type, other_headers, body } = self;
        let headers = format!("Content-Type: {content_type}; charset=\"utf-8\"\n{other_headers}");
        match std::str::from_utf8(body) {
            // cloud-init mangles raw 8-bit text, while older nodeadm reads nothing else.
            Ok(text) if text.is_ascii() || content_type == NODE_CONFIG => {
                format!("{headers}\n{text}\n")
            }
            _ => {
                let lines: String = body
                    .chunks(BASE64_LINE_BYTES)
                    .map(|line| BASE64_STANDARD.encode(line) + "\n")
                    .collect();
                format!("{headers}Content-Transfer-Encoding: base64\n\n{lines}")
            }
        }
    }
}

/// The parts of what the user wrote: a MIME document, or one bare script or configuration.
pub(crate) fn read(text: &str) -> Result<Vec<Part>, Error> {
    let start = text.lines().next().unwrap_or_default().to_lowercase();
    if start.starts_with("mime-version:") || start.starts_with("content-type:") {
        let document = mailparse::parse_mail(text.as_bytes()).map_err(malformed)?;
        let leaves = document.parts().filter(|part| part.subparts.is_empty());
        return leaves.filter_map(|leaf| read_leaf(leaf).transpose()).collect();
    }
    Ok(if text.is_empty() { Vec::new() } else { vec![read_bare(text)] })
}

fn read_bare(text: &str) -> Part {
    let is_node_config =
        |line: &str| line.starts_with("apiVersion:") && line.contains("node.eks.aws/");
    let marks = [
        ("#!", SCRIPT),
        ("#cloud-config-archive", "text/cloud-config-archive"),
        ("#cloud-config", CLOUD_CONFIG),
        ("#cloud-boothook", "text/cloud-boothook"),
        ("#include", "text/x-include-url"),
        ("## template: jinja", "text/jinja2"),
    ];
    match marks.iter().find(|(mark, _)| text.starts_with(mark)) {
        Some((_, content_type)) => Part::new(content_type, text.to_owned()),
        None if text.lines().any(is_node_config) => Part::new(NODE_CONFIG, text.to_owned()),
        None => Part::new(SCRIPT, runnable(text)),
    }
}

/// cloud-init runs a script as a program, which takes `#!` as the very first bytes.
fn runnable(script: &str) -> String {
    let script = script.trim_start();
    if script.starts_with("#!") { script.to_owned() } else { format!("#!/bin/bash\n{script}") }
}

fn read_leaf(leaf: &ParsedMail<'_>) -> Result<Option<Part>, Error> {
    let content_type = leaf.ctype.mimetype.clone();
    if content_type.starts_with("multipart/") {
        return Err(malformed("no line starts with -- and the boundary named in Content-Type"));
    }
    let mut body = leaf.get_body_raw().map_err(malformed)?;
    // A document that ends in an ordinary boundary, as many do, has an empty last part.
    if body.trim_ascii().is_empty() {
        return Ok(None);
    }
    if let (SCRIPT, Ok(script)) = (content_type.as_str(), std::str::from_utf8(&body)) {
        body = runnable(script).into_bytes();
    }
    let rewritten = ["content-type", "content-transfer-encoding", "mime-version"];
    let others = leaf
        .headers
        .iter()
        .filter(|header| !rewritten.contains(&header.get_key().to_lowercase().as_str()));
    let lines = others.map(|header| {
        format!("{}: {}\n", header.get_key(), String::from_utf8_lossy(header.get_value_raw()))
    });
    Ok(Some(Part { content_type, other_headers: lines.collect(), body }))
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::in_field("userData", format!("it starts as MIME but cannot be read as that: {cause}"))
}

/// One multipart document, under a boundary that none of the parts contains.
pub(crate) fn write(parts: &[Part]) -> String {
    let parts: Vec<String> = parts.iter().map(Part::write).collect();
    let mut candidates = (0_u64..).map(|n| format!("drover-{n}-part"));
    let boundary =
        candidates.find(|it| !parts.iter().any(|part| part.contains(it))).unwrap_or_default();
    let body: String = parts.iter().map(|part| format!("--{boundary}\n{part}")).collect();
    format!(
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n\n{body}--{boundary}--\n"
    )
}
