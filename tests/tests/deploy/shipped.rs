//! Reads the files that deploy/ ships.

use std::path::{Path, PathBuf};

pub fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../deploy")
        .join(relative)
}

pub fn text(relative: &str) -> String {
    std::fs::read_to_string(path(relative)).expect(relative)
}
