//! Cutting a batch's answer into one excerpt an instance. Which instance a record belongs to is
//! read from that record itself, never from its place in the answer.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use muster_crds::InstanceId;

use super::xml::walk;
use crate::model::Excerpt;

pub type Excerpts = HashMap<InstanceId, Excerpt>;

/// Each of the `wanted` instances, alone in a copy of its reservation.
pub fn of_instances(pages: &[Vec<u8>], wanted: &HashSet<InstanceId>) -> Excerpts {
    let mut excerpts = Excerpts::new();
    for page in pages {
        let (mut ids, mut instances, mut lists) = (Vec::new(), Vec::new(), Vec::new());
        walk(page, |path, element| {
            let [_, b"reservationSet", b"item", rest @ ..] = path else {
                return;
            };
            match rest {
                [b"instancesSet", b"item", b"instanceId"] => ids.push(element.inner),
                [b"instancesSet", b"item"] => {
                    instances.push((only_id(page, &mut ids), element.outer))
                }
                [b"instancesSet"] => lists.push(element.inner),
                [] => {
                    let (all, lists) = (instances.drain(..), std::mem::take(&mut lists));
                    // A second list would travel along, with other instances in it.
                    let [list] = &lists[..] else { return };
                    let (head, tail) =
                        (element.outer.start..list.start, list.end..element.outer.end);
                    for (id, record) in all.filter_map(|(id, record)| Some((id?, record))) {
                        // Pages can overlap.
                        if wanted.contains(&id) && !excerpts.contains_key(&id) {
                            let parts =
                                [head.clone(), record, tail.clone()].map(|part| &page[part]);
                            excerpts.insert(id, Excerpt::new(&parts, false));
                        }
                    }
                }
                _ => {}
            }
        });
    }
    excerpts
}

/// The interfaces of each of the `wanted` instances, even if it has none.
pub fn of_interfaces(pages: &[Vec<u8>], wanted: &HashSet<InstanceId>) -> Excerpts {
    let mut found: HashMap<InstanceId, (Vec<&[u8]>, bool)> = HashMap::new();
    let mut seen = HashSet::new();
    for page in pages {
        let (mut ids, mut name, mut has_prefix) = (Vec::new(), None, false);
        walk(page, |path, element| {
            let [_, b"networkInterfaceSet", b"item", rest @ ..] = path else {
                return;
            };
            match rest {
                [b"attachment", b"instanceId"] => ids.push(element.inner),
                [b"networkInterfaceId"] => name = Some(&page[element.inner]),
                [b"ipv6PrefixSet", b"item"] => has_prefix = true,
                [] => {
                    let is_new = name.take().is_none_or(|name| seen.insert(name));
                    let has_prefix = std::mem::take(&mut has_prefix);
                    if let Some(id) = only_id(page, &mut ids).filter(|_| is_new) {
                        let (records, any_prefix) = found.entry(id).or_default();
                        records.push(&page[element.outer]);
                        *any_prefix |= has_prefix;
                    }
                }
                _ => {}
            }
        });
    }
    let excerpt = |id: &InstanceId| {
        let (records, has_prefix) = found.remove(id).unwrap_or_default();
        (id.clone(), Excerpt::new(&records, has_prefix))
    };
    wanted.iter().map(excerpt).collect()
}

/// A record that names two instances could be read as either.
fn only_id(page: &[u8], ids: &mut Vec<Range<usize>>) -> Option<InstanceId> {
    let [id] = <[Range<usize>; 1]>::try_from(std::mem::take(ids)).ok()?;
    InstanceId::parse(str::from_utf8(&page[id]).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(
        of: fn(&[Vec<u8>], &HashSet<InstanceId>) -> Excerpts,
        pages: &[String],
    ) -> Vec<(String, String, bool)> {
        let pages: Vec<_> = pages.iter().map(|page| page.clone().into_bytes()).collect();
        let wanted = ["i-1", "i-2", "i-3"].map(|id| InstanceId::parse(id).unwrap());
        let text = |(id, excerpt): (InstanceId, Excerpt)| {
            let mut xml = Vec::new();
            excerpt.append_to(&mut xml);
            (
                id.to_string(),
                String::from_utf8(xml).unwrap(),
                excerpt.has_ipv6_prefix,
            )
        };
        let mut all: Vec<_> = of(&pages, &wanted.into()).into_iter().map(text).collect();
        all.sort();
        all
    }

    fn reservation(instances: &[&str]) -> String {
        format!(
            "<item><a>1</a><instancesSet>{}</instancesSet><z/></item>",
            instances.concat()
        )
    }

    fn page(list: &str, items: &[&str]) -> String {
        format!(
            "<?xml version=\"1.0\"?>\n<R xmlns=\"x\"> <{list}>{}</{list}></R>",
            items.join("\n ")
        )
    }

    #[test]
    fn an_instance_keeps_its_reservation_and_its_unknown_fields_and_no_neighbour() {
        let one = "<item><new a='b'>&lt;é<instanceId>i-2</instanceId></new><instanceId>i-1</instanceId></item>";
        let two =
            "<item>\n<instanceId>i-2</instanceId><![CDATA[<instanceId>i-1</instanceId>]]></item>";
        let (other, again) = (
            "<item><instanceId>i-9</instanceId></item>",
            two.replace("\n", ""),
        );
        let pages = [reservation(&[two, other, one]), reservation(&[&again])];
        assert_eq!(
            cut(
                of_instances,
                &pages.map(|item| page("reservationSet", &[&item]))
            ),
            [("i-1", one), ("i-2", two)].map(|(id, xml)| (id.into(), reservation(&[xml]), false))
        );
    }

    #[test]
    fn a_record_that_could_be_read_as_another_instances_is_not_kept() {
        let both =
            reservation(&["<item><instanceId>i-1</instanceId><instanceId>i-2</instanceId></item>"]);
        let lists = reservation(&["<item><instanceId>i-1</instanceId></item></instancesSet>\
                                   <instancesSet><item><instanceId>i-2</instanceId></item>"]);
        assert_eq!(
            cut(of_instances, &[page("reservationSet", &[&both, &lists])]),
            []
        );
    }

    #[test]
    fn interfaces_are_gathered_by_instance_across_pages_and_once_each() {
        let nic = |name: &str, id: &str, prefixes: &str| {
            format!(
                "<item><networkInterfaceId>{name}</networkInterfaceId><ipv6PrefixSet>{prefixes}</ipv6PrefixSet>\
                     <attachment><instanceId>{id}</instanceId></attachment></item>"
            )
        };
        let (a, b, c) = (
            nic("a", "i-1", "<item/>"),
            nic("b", "i-2", ""),
            nic("c", "i-1", ""),
        );
        let pages = [[&*a, &*b], [&*b, &*c]].map(|items| page("networkInterfaceSet", &items));
        assert_eq!(
            cut(of_interfaces, &pages),
            [
                ("i-1".into(), a + &c, true),
                ("i-2".into(), b, false),
                ("i-3".into(), String::new(), false)
            ]
        );
    }
}
