//! What a real kubelet needs: a machine to run on, and a controller manager to sign for it.

mod machine;

use std::process::Command;

use anyhow::Result;
use serde_json::json;

pub use machine::{Machine, SANDBOX_FLAG};

use crate::{ControlPlane, Process, Scratch, programs};

pub const BOOTSTRAP_TOKEN: &str = "abcdef.0123456789abcdef";

/// Gives the cluster [`BOOTSTRAP_TOKEN`], and the bindings that kubeadm would give it.
pub fn create_bootstrap_token(plane: &ControlPlane) -> Result<()> {
    let (id, secret) = BOOTSTRAP_TOKEN.split_once('.').expect("it has a dot");
    apply(
        plane,
        &json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": format!("bootstrap-token-{id}"), "namespace": "kube-system"},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": id,
                "token-secret": secret,
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
            },
        }),
    )?;
    for role in [
        "system:node-bootstrapper",
        "system:certificates.k8s.io:certificatesigningrequests:nodeclient",
    ] {
        plane.kubectl(&[
            "create",
            "clusterrolebinding",
            &format!("join:{role}"),
            &format!("--clusterrole={role}"),
            "--group=system:bootstrappers",
        ])?;
    }
    Ok(())
}

/// A real kube-controller-manager that approves and signs kubelets' client certificates.
pub fn start_controller_manager(plane: &ControlPlane) -> Result<Process> {
    Process::spawn(
        Command::new(programs::find("kube-controller-manager")?)
            .current_dir(plane.pki_folder())
            .arg("--kubeconfig")
            .arg(plane.kubeconfig().path())
            .args([
                "--controllers=csrapproving,csrsigning,bootstrapsigner",
                "--cluster-signing-cert-file=ca.crt",
                "--cluster-signing-key-file=ca.key",
                "--leader-elect=false",
                "--secure-port=0",
            ]),
    )
}

/// Applies one object as `admin`.
pub fn apply(plane: &ControlPlane, object: &serde_json::Value) -> Result<()> {
    let folder = Scratch::new()?;
    plane.apply(folder.write("object.json", object.to_string())?)
}
