//! `--controllers`, with upstream's syntax.

use std::str::FromStr;

use crate::model::Controllers;

const NODE: &[&str] = &["cloud-node-controller", "cloud-node"];
const LIFECYCLE: &[&str] = &["cloud-node-lifecycle-controller", "cloud-node-lifecycle"];
const GROUPS: &[&str] = &["node-group-controller", "node-group"];
/// These stay with upstream. Turning them off here is harmless, so a copied list is accepted.
const UPSTREAM_ONLY: &[&str] = &[
    "service-lb-controller",
    "service",
    "node-route-controller",
    "route",
    "tagging",
];

impl FromStr for Controllers {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let items: Vec<&str> = list.split(',').map(str::trim).collect();
        for item in items.iter().filter(|item| **item != "*") {
            let name = item.trim_start_matches('-');
            let ours = [NODE, LIFECYCLE, GROUPS]
                .iter()
                .any(|names| names.contains(&name));
            let upstreams_turned_off = item.starts_with('-') && UPSTREAM_ONLY.contains(&name);
            if !ours && !upstreams_turned_off {
                return Err(format!(
                    "Muster has no controller {name:?}; use *, {}, {} or {}, with a leading - to turn one off",
                    NODE[0], LIFECYCLE[0], GROUPS[0],
                ));
            }
        }
        // As upstream, the first mention of a controller decides, and `*` covers the rest.
        let is_on = |names: &[&str]| {
            let mention = items
                .iter()
                .find(|item| names.contains(&item.trim_start_matches('-')));
            mention.map_or(items.contains(&"*"), |item| !item.starts_with('-'))
        };
        let controllers = Self {
            node: is_on(NODE),
            lifecycle: is_on(LIFECYCLE),
            groups: is_on(GROUPS),
        };
        if !(controllers.node || controllers.lifecycle || controllers.groups) {
            return Err("this turns every controller off; start the list with *".to_owned());
        }
        Ok(controllers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_mean_what_they_mean_upstream() {
        for (list, expected) in [
            ("*", (true, true, true)),
            ("*,-cloud-node-lifecycle", (true, false, true)),
            ("-node-group-controller,*,-route", (true, true, false)),
            ("cloud-node-controller", (true, false, false)),
        ] {
            let parsed: Controllers = list.parse().unwrap();
            assert_eq!(
                (parsed.node, parsed.lifecycle, parsed.groups),
                expected,
                "{list}"
            );
        }
        for list in ["", "*,service", "cloud-nodes", "-cloud-node"] {
            assert!(list.parse::<Controllers>().is_err(), "{list}");
        }
    }
}
