//! A label selector, as `--node-selector` writes it.

use std::str::FromStr;

use muster_crds::labels::{is_label_key, is_label_value};

/// What each of some label keys must satisfy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(pub Vec<(String, Requirement)>);

#[derive(Clone, Debug, PartialEq)]
pub enum Requirement {
    In(Vec<String>),
    /// Also met by a Node without the label.
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let mut depth = 0_i32;
        let terms = text.split(|c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        });
        let terms = terms.map(str::trim).map(|text| {
            term(text).ok_or_else(|| {
                format!(
                    "{text:?} is not one of key=value, key!=value, key, !key, key in (a,b), \
                     key notin (a,b)"
                )
            })
        });
        terms.collect::<Result<_, _>>().map(Self)
    }
}

fn term(text: &str) -> Option<(String, Requirement)> {
    let value = |text: &str| is_label_value(text.trim()).then(|| text.trim().to_owned());
    let set = text.strip_suffix(')').and_then(|text| text.split_once('('));
    let (key, requirement) = if let Some((head, values)) = set {
        let values = values.split(',').map(value).collect::<Option<_>>()?;
        match head.split_whitespace().collect::<Vec<&str>>()[..] {
            [key, "in"] => (key, Requirement::In(values)),
            [key, "notin"] => (key, Requirement::NotIn(values)),
            _ => return None,
        }
    } else if let Some((key, other)) = text.split_once("!=") {
        (key, Requirement::NotIn(vec![value(other)?]))
    } else if let Some((key, same)) = text.split_once("==").or(text.split_once('=')) {
        (key, Requirement::In(vec![value(same)?]))
    } else if let Some(key) = text.strip_prefix('!') {
        (key, Requirement::DoesNotExist)
    } else {
        (text, Requirement::Exists)
    };
    is_label_key(key.trim()).then(|| (key.trim().to_owned(), requirement))
}
