//! Boots through the stand-in for kops-controller. `real_kops_boot` has them with the real one.

mod direct;
mod gateway;
mod support;

fn kops_controller() -> Option<std::path::PathBuf> {
    None
}
