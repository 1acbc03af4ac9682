//! Whether a Node's labels meet `--node-selector`.

use crate::model::{Requirement, Selector, StringMap};

/// A selector that the operator would refuse excludes nothing.
pub fn matches(selector: &str, labels: &StringMap) -> bool {
    let Selector(terms) = selector.parse().unwrap_or_default();
    terms.iter().all(|(key, requirement)| {
        let label = labels.get(key);
        let is_among = |values: &[String]| values.iter().any(|one| Some(one.as_str()) == label);
        match requirement {
            Requirement::In(values) => is_among(values),
            Requirement::NotIn(values) => !is_among(values),
            Requirement::Exists => label.is_some(),
            Requirement::DoesNotExist => label.is_none(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_term_holds_as_for_the_api_server() {
        let labels = [("a", "1"), ("empty", "")].map(|(k, v)| (k.into(), v.into()));
        let labels = StringMap::from(std::collections::BTreeMap::from(labels));
        for selector in [
            "",
            "a",
            "! b",
            "a=1",
            "a == 1",
            "a!=2",
            "b!=1",
            "empty=",
            "a in (2, 1)",
            "b notin (1)",
            "a notin (2,3), !b,empty",
        ] {
            assert!(matches(selector, &labels), "{selector}");
        }
        for selector in [
            "b",
            "!a",
            "a=2",
            "a!=1",
            "b=",
            "a in (2,3)",
            "b in (1)",
            "a notin (1)",
            "a=1,b",
        ] {
            assert!(!matches(selector, &labels), "{selector}");
        }
    }
}
