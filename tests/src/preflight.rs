//! Describes programs to `kubectl muster preflight`, which knows only what the cluster shows.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{ControlPlane, Scratch, programs};

/// In kube-system, with one container of the same name. No controller is there to start it.
pub fn daemon_set(name: &str, mut container: Value) -> Value {
    container["name"] = name.into();
    container["image"] = name.into();
    let labels = json!({"k8s-app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    })
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": "kube-system"},
        "data": data,
    })
}

/// With its cache, as [`crate::kops::Kops`] runs it.
pub fn kops_controller() -> [Value; 2] {
    let config = json!({"cacheNodeidentityInfo": true}).to_string();
    [
        daemon_set("kops-controller", json!({})),
        config_map("kops-controller", json!({"config.yaml": config})),
    ]
}

pub fn apply(plane: &ControlPlane, objects: &[Value]) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let folder = Scratch::new()?;
    plane.apply(folder.write("objects.json", list.to_string())?)
}

/// What the real plugin prints with `-o json`.
pub fn forecast(plane: &ControlPlane, flags: &[&str]) -> Result<Value> {
    let mut command = Command::new(programs::workspace_binary("kubectl-muster")?);
    command.env_clear().args(["preflight", "-o", "json"]);
    command.arg("--kubeconfig").arg(plane.kubeconfig().path());
    let output = command.args(flags).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "preflight failed: {complaint}");
    Ok(serde_json::from_slice(&output.stdout)?)
}
