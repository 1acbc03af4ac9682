//! The syntax that the API server demands of label keys and values.

const MAX_NAME_LENGTH: usize = 63;
const MAX_SUBDOMAIN_LENGTH: usize = 253;

/// Whether `key` is `[prefix/]name`, the form of label and taint keys.
pub fn is_label_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_name(name),
        None => is_name(key),
    }
}

/// Whether `value` may be a label's or a taint's value. The empty string may.
pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || is_name(value)
}

/// Whether `name` is a lower-case RFC 1123 subdomain, the form of Node names.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= MAX_SUBDOMAIN_LENGTH
        && name.split('.').all(|part| {
            has_alphanumeric_ends(part)
                && part
                    .bytes()
                    .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        })
}

fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_LENGTH
        && has_alphanumeric_ends(name)
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.'))
}

fn has_alphanumeric_ends(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(alphanumeric) && text.ends_with(alphanumeric)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_api_servers_rules() {
        for key in ["a", "A_b.c-9", "node-role.kubernetes.io/node"] {
            assert!(is_label_key(key), "{key}");
        }
        let long = "a".repeat(64);
        for key in [
            "", "/a", "a/", "a/b/c", "A.io/b", "a..io/b", "-a", "a b", "é", &long,
        ] {
            assert!(!is_label_key(key), "{key}");
        }
    }

    #[test]
    fn values_may_be_empty_but_hold_no_separator() {
        for value in ["", "m5.large", &"a".repeat(63)] {
            assert!(is_label_value(value), "{value}");
        }
        for value in ["a,b=c", "a/b", "a\n", "a.", &"a".repeat(64)] {
            assert!(!is_label_value(value), "{value}");
        }
    }
}
