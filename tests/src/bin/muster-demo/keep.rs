//! `--keep`: stragglers to try `kubectl muster` on.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use muster_testbed::{Boot, HollowNode, Operator, Ready, TestBed, programs};

use crate::{GROUP, launch};

pub async fn keep_running(
    bed: &TestBed,
    operator: &Operator,
    nodes: &[HollowNode],
    boot: &Boot,
) -> Result<()> {
    println!("\nBuilding kubectl-muster, and turning the nodes Ready");
    let plugin = programs::workspace_binary("kubectl-muster")?;
    let posts = futures::stream::iter(nodes).map(|node| node.set_ready(Ready::True));
    posts.buffer_unordered(32).try_collect::<()>().await?;

    let ready = boot.clone().ready(Ready::True);
    bed.cloud.update_group(GROUP, |group| group.desired += 4);
    let [absent, wrong_ip, not_ready, unknown] = [(); 4].map(|()| launch(bed));
    bed.cloud.update(&unknown.id, |instance| {
        instance.hide_for(Duration::from_secs(86_400))
    });
    bed.fleet
        .boot_on(&wrong_ip, &ready.clone().kubelet_flag("--node-ip=10.9.9.9"))
        .await?;
    bed.fleet.boot_on(&not_ready, boot).await?;
    bed.fleet.boot_on(&unknown, &ready).await?;

    let quoted = |path: &std::path::Path| shell_words::quote(&path.to_string_lossy()).into_owned();
    let kubectl = programs::control_plane().await?.kubectl;
    let folders = [plugin, kubectl].map(|program| quoted(program.parent().unwrap_or(&program)));
    println!(
        "\nThe cluster stays up until Ctrl-C. Four stragglers have joined the group. In another terminal:\n
  export KUBECONFIG={}
  export PATH={}:\"$PATH\"
  kubectl get nodegroups
  kubectl muster status
  kubectl muster validate
  kubectl muster explain {}  # never registers
  kubectl muster explain {}  # has a node IP that its instance does not own
  kubectl muster explain {}  # stays NotReady
  kubectl muster explain {}  # is unknown to EC2",
        quoted(bed.plane.kubeconfig().path()),
        folders.join(":"),
        absent.id,
        wrong_ip.id,
        not_ready.id,
        unknown.id,
    );
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        operator.ensure_running()?;
    }
}
