//! The boots of `kops_boot`, through the real kops-controller that MUSTER_KOPS_CONTROLLER names.

#[path = "kops_boot/direct.rs"]
mod direct;
#[path = "kops_boot/support.rs"]
mod support;

use muster_testbed::programs;

fn kops_controller() -> Option<std::path::PathBuf> {
    let path = std::env::var_os("MUSTER_KOPS_CONTROLLER");
    let path = path.expect("set MUSTER_KOPS_CONTROLLER to the path of a built kops-controller");
    // Cargo runs a test in tests/, which is not where the path was typed.
    Some(programs::workspace_root().join(path))
}
