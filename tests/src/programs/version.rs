//! Which Kubernetes the tests run against.

use std::process::Command;

use anyhow::{Context, Result, ensure};

const VARIABLE: &str = "MUSTER_KUBERNETES_VERSION";
const DEFAULT: &str = "1.34.3";

pub(super) fn requested() -> Option<String> {
    let version = std::env::var(VARIABLE).ok().filter(|v| !v.is_empty())?;
    Some(version.trim_start_matches('v').to_owned())
}

pub(super) fn wanted() -> String {
    requested().unwrap_or_else(|| DEFAULT.to_owned())
}

/// The version names a folder that an installation empties first.
pub(super) fn check() -> Result<()> {
    let version = wanted();
    ensure!(
        minor_of(&version).is_some(),
        "{VARIABLE} is {version:?}; give a version such as 1.30 or {DEFAULT}"
    );
    Ok(())
}

/// The 34 of 1.34, by the word of the kube-apiserver that was found.
pub fn kubernetes_minor() -> Result<u32> {
    let program = super::find("kube-apiserver")?;
    let output = Command::new(&program).arg("--version").output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.trim_start_matches("Kubernetes v");
    let version = version.split(['-', '+', '\n']).next().unwrap_or_default();
    minor_of(version).with_context(|| format!("{} gives no version: {text}", program.display()))
}

fn minor_of(version: &str) -> Option<u32> {
    let parts = version.split('.').map(|part| part.parse().ok());
    match parts.collect::<Option<Vec<u32>>>()?[..] {
        [1, minor] | [1, minor, _] => Some(minor),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_has_a_minor() {
        assert_eq!(minor_of("1.30"), Some(30));
        assert_eq!(minor_of("1.34.3"), Some(34));
        for wrong in ["", "1", "latest", "1.30/../..", "1.30.3.1"] {
            assert_eq!(minor_of(wrong), None, "{wrong}");
        }
    }
}
