//! Filters, id lists and paging, as every `Describe` call has them.

use serde_json::{Value, json};

use crate::aws::wire::{Params, Refusal, Reply};

/// How one `Describe` call lists its resources.
pub(super) struct Listing {
    /// The reply's element that holds the list.
    pub(super) set: &'static str,
    /// The largest `MaxResults`.
    pub(super) page: u64,
    /// The filters besides `tag:KEY` and `tag-key`, each with the JSON pointer that it reads.
    pub(super) filters: &'static [(&'static str, &'static str)],
    pub(super) ids: Option<Ids>,
}

/// A parameter that names resources outright, and fails when one does not exist.
pub(super) struct Ids {
    pub(super) parameter: &'static str,
    pub(super) field: &'static str,
    pub(super) missing: &'static str,
}

impl Listing {
    /// One page of `resources`. `describe` gives `None` for one that the caller cannot see.
    pub(super) fn page<T>(
        &self,
        params: &Value,
        resources: &[T],
        describe: impl Fn(&T) -> Option<Value>,
    ) -> Reply {
        let ids = self.named(params, resources, &describe)?;
        let size = self.page_size(params, !ids.is_empty())?;
        let start = match params["NextToken"].as_str() {
            Some(token) => {
                token.parse().map_err(|_| Refusal::new("InvalidPaginationToken", token))?
            }
            None => 0,
        };
        let filters = params["Filter"].items();
        filters.iter().try_for_each(|filter| self.passes(&Value::Null, filter).map(drop))?;
        let mut found =
            resources.iter().enumerate().skip(start).filter_map(|(position, resource)| {
                let item = describe(resource)?;
                let named = self
                    .ids
                    .as_ref()
                    .is_none_or(|by| ids.is_empty() || ids.contains(&item[by.field].text()));
                let passes = filters.iter().all(|filter| self.passes(&item, filter) == Ok(true));
                (named && passes).then_some((position, item))
            });
        let items: Value = found.by_ref().take(size).map(|(_, item)| item).collect();
        let next = found.next().map(|(position, _)| position.to_string());
        Ok(json!({self.set: items, "nextToken": next}))
    }

    fn named<'a, T>(
        &self,
        params: &'a Value,
        resources: &[T],
        describe: impl Fn(&T) -> Option<Value>,
    ) -> Result<Vec<&'a str>, Refusal> {
        let Some(by) = self.ids.as_ref().filter(|by| !params[by.parameter].is_null()) else {
            return Ok(Vec::new());
        };
        let ids = params[by.parameter].texts();
        let known: Vec<_> =
            resources.iter().filter_map(|it| Some(describe(it)?[by.field].take())).collect();
        match ids.iter().find(|id| !known.iter().any(|known| known == **id)) {
            Some(id) => Err(Refusal::new(by.missing, format!("The ID '{id}' does not exist"))),
            None => Ok(ids),
        }
    }

    fn page_size(&self, params: &Value, by_id: bool) -> Result<usize, Refusal> {
        match params["MaxResults"].number() {
            None => Ok(self.page as usize),
            Some(_) if by_id => Err(Refusal::new(
                "InvalidParameterCombination",
                "MaxResults cannot be used with a list of ids.",
            )),
            Some(size) if (5..=self.page).contains(&size) => Ok(size as usize),
            Some(size) => Err(Refusal::invalid(format!(
                "MaxResults must be from 5 to {}, not {size}.",
                self.page
            ))),
        }
    }

    fn passes(&self, item: &Value, filter: &Value) -> Result<bool, Refusal> {
        /// EC2's limit on the values of one filter.
        const MOST_VALUES: usize = 200;
        let (name, patterns) = (filter["Name"].text(), filter["Value"].items());
        if patterns.len() > MOST_VALUES {
            return Err(Refusal::new("FilterLimitExceeded", "A filter takes at most 200 values."));
        }
        let wanted = |value: &Value| {
            value.as_str().is_some_and(|v| patterns.iter().any(|it| matches(it.text(), v)))
        };
        let mut tags = item["tagSet"].items().iter();
        if let Some(key) = name.strip_prefix("tag:") {
            return Ok(tags.any(|tag| tag["key"] == key && wanted(&tag["value"])));
        }
        if name == "tag-key" {
            return Ok(tags.any(|tag| wanted(&tag["key"])));
        }
        let known = self.filters.iter().find(|(known, _)| *known == name);
        let (_, pointer) =
            known.ok_or_else(|| Refusal::invalid(format!("The filter '{name}' is invalid")))?;
        Ok(item.pointer(pointer).is_some_and(wanted))
    }
}

/// EC2's wildcards: `*` is any run of characters, `?` is at most one, and `\` escapes.
pub(in crate::aws) fn matches(pattern: &str, text: &str) -> bool {
    if !pattern.contains(['*', '?', '\\']) {
        return pattern == text;
    }
    let text: Vec<char> = text.chars().collect();
    // Whether the pattern so far matches the first `n` characters, for each `n`.
    let mut reached: Vec<bool> = (0..=text.len()).map(|n| n == 0).collect();
    let mut symbols = pattern.chars();
    while let Some(symbol) = symbols.next() {
        match symbol {
            '*' => (1..=text.len()).for_each(|n| reached[n] |= reached[n - 1]),
            '?' => (1..=text.len()).rev().for_each(|n| reached[n] |= reached[n - 1]),
            _ => {
                let literal =
                    if symbol == '\\' { symbols.next().unwrap_or(symbol) } else { symbol };
                for n in (0..=text.len()).rev() {
                    reached[n] = n > 0 && reached[n - 1] && text[n - 1] == literal;
                }
            }
        }
    }
    reached[text.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    const THINGS: Listing =
        Listing { set: "set", page: 5, filters: &[("name", "/name")], ids: None };

    #[test]
    fn wildcards_match_as_ec2_documents_them() {
        for (pattern, text) in
            [("*", ""), ("a*c", "abbc"), ("a?c", "abc"), ("a?c", "ac"), (r"a\*", "a*")]
        {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("a", "A"), ("a*c", "abcd"), ("a?c", "abbc"), (r"a\*", "ab")] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }

    #[test]
    fn pages_follow_one_another_without_gap_or_repeat() {
        let numbers: Vec<u32> = (0..40).collect();
        let mut params = json!({"Filter": [{"Name": "name", "Value": ["1*"]}]});
        let mut pages = Vec::new();
        loop {
            let page =
                THINGS.page(&params, &numbers, |n| Some(json!({"name": n.to_string()}))).unwrap();
            pages.push(page["set"].items().len());
            params["NextToken"] = page["nextToken"].clone();
            if params["NextToken"].is_null() {
                break;
            }
        }
        assert_eq!(pages, [5, 5, 1]);
    }

    #[test]
    fn an_unknown_filter_is_refused_even_when_there_is_nothing_to_list() {
        let params = json!({"Filter": [{"Name": "colour", "Value": ["red"]}]});
        assert!(THINGS.page(&params, &[0; 0], |_| None).is_err());
    }
}
