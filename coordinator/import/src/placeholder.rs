//! Text that the user has yet to fill in, such as `${CLUSTER_NAME}`. It passes through unchanged.

use std::sync::LazyLock;

use regex::Regex;

use crate::tree::{Node, Origin, Value};

/// `${NAME}`, `$(command)`, `$NAME`, `<<NAME>>` and `<name>`.
static FORMS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\$\{[^{}\n]+\}|\$\([^()\n]+\)|\$[A-Za-z_]\w*|<<[\w .-]+>>|<[A-Za-z][\w .-]*>")
});

/// Compiles a pattern that is written in this crate.
#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests use each")]
pub(crate) fn pattern(text: &'static str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

pub(crate) fn is_in(text: &str) -> bool {
    text.contains(['$', '<']) && FORMS.is_match(text)
}

pub(crate) fn all_in(text: &str) -> impl Iterator<Item = &str> {
    FORMS.find_iter(text).map(|it| it.as_str())
}

/// A placeholder that `envsubst` can fill in, named after these words.
pub(crate) fn named(words: &str) -> String {
    let parts = words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let name = parts.collect::<Vec<_>>().join("_").to_ascii_uppercase();
    let lead = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "_" };
    format!("${{{lead}{name}}}")
}

/// A value of which nothing is known, not even its type.
pub(crate) fn unknown(at: &Origin, words: &str) -> Node {
    at.holding(Value::Plain(named(words)))
}

/// The name of a Kubernetes object that is closest to this text. Placeholders are kept.
pub(crate) fn object_name(text: &str) -> String {
    let mut name = String::new();
    let mut placeholders = all_in(text);
    for part in FORMS.split(text) {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
        name.extend(part.chars().map(|c| if allowed(c) { c.to_ascii_lowercase() } else { '-' }));
        name.extend(placeholders.next());
    }
    if !is_in(&name) {
        // A pool's name becomes a label's value.
        name.truncate(63);
    }
    name.trim_matches('-').to_owned()
}
