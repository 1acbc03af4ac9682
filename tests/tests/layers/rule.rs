//! Holding a crate's files to its table.

use std::collections::BTreeSet;

use crate::Layers;
use crate::imports::{Import, scan};

/// `files` are paths under the source folder, each with its text. The crate's root may import
/// anything, but nothing may import from it: a re-export there would hide the direction.
pub fn faults(layers: Layers, files: &[(String, String)]) -> Vec<String> {
    let row = |module: &str| layers.iter().position(|row| row.contains(&module));
    let mut faults = Vec::new();
    let mut declared = BTreeSet::new();
    for (file, text) in files {
        let found = scan(&module_of(file), text);
        for module in found.top_level_modules {
            declared.insert(module);
            if row(module).is_none() {
                faults.push(format!("{file}: `{module}` is not in the table"));
            }
        }
        for Import { line, from, to } in found.imports {
            let why = match (row(from), row(to)) {
                (_, None) => "which is no module in the table",
                (Some(from), Some(to)) if to < from => "which is above it",
                (Some(from), Some(to)) if to == from => "which is on its row",
                _ => continue,
            };
            faults.push(format!("{file}:{line}: `{from}` imports `{to}`, {why}"));
        }
    }
    for module in layers.concat() {
        if !declared.remove(module) {
            faults.push(format!("{module}: listed twice, or is no module"));
        }
    }
    faults
}

fn module_of(file: &str) -> Vec<&str> {
    match file.trim_end_matches(".rs") {
        "lib" | "main" => Vec::new(),
        path => path.trim_end_matches("/mod").split('/').collect(),
    }
}
