//! Our own binaries. Cargo builds only the running package's, so we ask it for the others.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

/// The checkout that this was built from.
pub fn workspace_root() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().expect("tests/ lies in the workspace")
}

/// The path of `muster-operator`, `nodeup` or `kubectl-muster`, built from today's sources in the
/// profile of the running executable. `MUSTER_BIN_DIR` names a folder of ready-made ones instead.
pub fn workspace_binary(name: &str) -> Result<PathBuf> {
    static BUILT: Mutex<Vec<String>> = Mutex::new(Vec::new());

    if let Some(folder) = std::env::var_os("MUSTER_BIN_DIR") {
        let path = std::path::absolute(Path::new(&folder).join(name))?;
        ensure!(path.is_file(), "MUSTER_BIN_DIR holds no {name}");
        return Ok(path);
    }
    let executable = std::env::current_exe()?;
    let mut folders = executable.ancestors().skip(1);
    let profile_folder = folders.find(|folder| !folder.ends_with("deps"));
    let profile_folder = profile_folder.context("this executable is in no target folder")?;
    let mut built = BUILT.lock();
    if !built.iter().any(|done| done == name) {
        build(name, profile_folder)?;
        built.push(name.to_owned());
    }
    Ok(profile_folder.join(name))
}

fn build(name: &str, profile_folder: &Path) -> Result<()> {
    let target = profile_folder.parent().context("no target folder")?;
    let profile = profile_folder.file_name().unwrap_or_default();
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .current_dir(workspace_root())
        // Without --workspace the features differ, and the AWS SDK is built again.
        .args(["build", "--workspace", "--bin", name, "--profile"])
        .arg(if profile == "debug" {
            "dev".as_ref()
        } else {
            profile
        })
        .arg("--target-dir")
        .arg(target)
        .stdin(Stdio::null());
    // Build scripts watch these, so the values that cargo gave us would make them run again.
    for (key, _) in std::env::vars_os() {
        let prefixes = [
            "CARGO_PKG_",
            "CARGO_MANIFEST_",
            "CARGO_BIN_",
            "CARGO_CRATE_",
            "CARGO_PRIMARY_",
            "OUT_DIR",
        ];
        if (prefixes.iter()).any(|prefix| key.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(key);
        }
    }
    let output = cargo.output().context("cannot run cargo")?;
    ensure!(
        output.status.success(),
        "cannot build {name}:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
