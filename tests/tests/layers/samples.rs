//! The rule on a made-up crate, to show that it can fail.

use crate::Layers;
use crate::rule::faults;

const LAYERS: Layers = &[&["top"], &["left", "right"], &["leaf"]];
const ROOT: &str = "mod top; pub mod left; mod right; mod leaf; pub use crate::top::Thing;";

fn check(layers: Layers, files: &[(&str, &str)]) -> Vec<String> {
    let owned = |(file, text): &(&str, &str)| (file.to_string(), text.to_string());
    faults(layers, &files.iter().map(owned).collect::<Vec<_>>())
}

fn with(file: &str, text: &str) -> Vec<String> {
    check(LAYERS, &[("lib.rs", ROOT), (file, text)])
}

#[test]
fn an_import_from_above_is_caught_however_it_is_written() {
    for (file, text) in [
        ("left.rs", "use crate::top;"),
        ("left.rs", "pub(crate) use crate::top::Thing as Other;"),
        ("left.rs", "use crate::{leaf, top};"),
        ("left.rs", "use crate::{leaf::{a, b}, top::{self, c},};"),
        ("left.rs", "use {std::io, crate::top};"),
        ("left.rs", "fn f() -> Vec<crate::top::Thing> {}"),
        ("left.rs", "fn f(&self) { g!(self, $crate::top::h()) }"),
        ("left.rs", "use super::top;"),
        ("left/mod.rs", "use self::super::top;"),
        ("left/a.rs", "fn f() { super::super::top::g() }"),
        ("left/a.rs", "use super::{b, super::{leaf, top}};"),
        ("left/a/mod.rs", "mod b { use super::super::super::top; }"),
        ("left.rs", "mod a { fn f() {} } use super::top;"),
        ("left.rs", r#"f('"', '\'', '{', "\"//"); use crate::top;"#),
        ("left.rs", r##"f(r"\", br#"""#); use crate::top;"##),
        ("left.rs", "fn f<'a>(x: &'a crate::top::Thing<'a>) {}"),
    ] {
        let fault = format!("{file}:2: `left` imports `top`, which is above it");
        assert_eq!(with(file, &format!("// é\n{text}")), [fault], "{text}");
    }
}

#[test]
fn modules_on_one_row_may_not_import_each_other() {
    let fault = "left.rs:1: `left` imports `right`, which is on its row";
    assert_eq!(with("left.rs", "use crate::right;"), [fault]);
}

#[test]
fn the_root_is_no_way_around() {
    for text in ["use crate::Thing;", "use super::*;", "use crate as all;"] {
        let faults = with("left.rs", text);
        assert_eq!(faults.len(), 1, "{text}");
        assert!(faults[0].ends_with("no module in the table"), "{text}");
    }
    let inline = "mod top; mod left; mod right; mod leaf { use super::top; }";
    let fault = "lib.rs:1: `leaf` imports `top`, which is above it";
    assert_eq!(check(LAYERS, &[("lib.rs", inline)]), [fault]);
}

#[test]
fn the_table_lists_each_module_once_and_no_other() {
    assert_eq!(
        check(&[&["a", "gone"], &["a"]], &[("lib.rs", "mod a; mod new;")]),
        [
            "lib.rs: `new` is not in the table",
            "gone: listed twice, or is no module",
            "a: listed twice, or is no module",
        ]
    );
}

#[test]
fn what_stays_inside_or_runs_down_passes() {
    for (file, text) in [
        ("left.rs", "use crate::{leaf::{a, top}, left::top};"),
        ("left.rs", "use super::leaf; use other::{top, right};"),
        ("left.rs", "pub(crate) fn f() {} pub(super) fn top() {}"),
        ("left.rs", "mod top; mod tests { use super::*; }"),
        ("left/a.rs", "use super::{top, right}; use self::top;"),
        ("left.rs", "/// [`crate::top`]\n/* /* é */ crate::top */"),
        ("left.rs", r##"f("crate::top", r#"" crate::top"#);"##),
    ] {
        assert_eq!(with(file, text), [""; 0], "{text}");
    }
}
