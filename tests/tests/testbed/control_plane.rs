use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use muster_testbed::{Boot, Ready, TestBed, eventually};
use serde_json::json;

fn refusal<T>(result: Result<T>) -> String {
    format!("{:#}", result.err().expect("it is refused"))
}

#[tokio::test]
async fn hollow_nodes_are_kubelets_to_the_api_server() -> Result<()> {
    let bed = TestBed::start().await?;
    let watch = bed.plane.watch_nodes().await?;
    let before = bed.plane.write_counts().await?;
    let reporting = bed.fleet.boot(2, &Boot::with_report().images(50)).await?;
    let stock = bed.fleet.boot(1, &Boot::stock_kops()).await?.remove(0);

    let instance = bed.cloud.instance(&reporting[0].instance_id);
    let node = reporting[0].get().await?;
    assert_eq!(
        node.labels()["topology.k8s.aws/zone-id"],
        instance.zone_id()
    );
    assert_eq!(node.spec.unwrap().provider_id, Some(instance.provider_id()));
    let status = node.status.unwrap();
    assert_eq!(status.images.unwrap().len(), 50);
    let address = &status.addresses.unwrap()[0].address;
    assert_eq!(*address, instance.ipv4().unwrap().to_string());
    assert!(!stock.is_initialized().await);
    assert!(bed.cloud.calls().is_empty());

    let role = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    assert!(refusal(stock.patch_status(role).await).contains("not allowed to modify labels"));
    stock.set_ready(Ready::True).await?;
    stock.post_status().await?;
    let conditions = stock.get().await?.status.unwrap().conditions.unwrap();
    assert!((conditions.iter()).any(|one| one.type_ == "Ready" && one.status == "True"));

    let lift = Patch::Merge(json!({"spec": {"taints": []}}));
    let stale = Patch::Merge(json!({"metadata": {"resourceVersion": "1"}, "spec": {"taints": []}}));
    let (nodes, params) = (bed.plane.nodes(), PatchParams::default());
    assert!(nodes.patch(&stock.name, &params, &stale).await.is_err());
    nodes.patch(&stock.name, &params, &lift).await?;
    eventually("the watch sees it", async || watch.initialized() == 1).await;
    assert_eq!(watch.registered(), 3);
    assert!(!watch.get(&stock.name).unwrap().had_internal_ip);

    let user = format!("system:node:{}", stock.name);
    let codes =
        |user| (bed.plane.writes_by(user).iter().map(|write| write.code)).collect::<Vec<_>>();
    eventually("all is logged", async || codes("admin") == [409, 200]).await;
    assert_eq!(codes(&user), [201, 403, 200, 200]);
    let counts = bed.plane.write_counts().await?.since(before);
    assert_eq!((counts.writes, counts.conflicts), (5, 1));
    Ok(())
}

#[tokio::test]
async fn identities_proxies_and_restarts_work() -> Result<()> {
    let bed = TestBed::start().await?;
    let list = async |client| {
        let nodes = Api::<Node>::all(client);
        anyhow::Ok(nodes.list(&Default::default()).await?.items.len())
    };
    let stranger = bed.plane.kubeconfig_for("ann", &["a", "b"]);
    assert!(refusal(list(stranger.client().await?).await).contains("ann"));
    bed.plane.kubectl(&["create", "serviceaccount", "robot"])?;
    let robot = bed
        .plane
        .service_account_kubeconfig("default", "robot")
        .await?;
    assert!(refusal(list(robot.client().await?).await).contains("serviceaccount:default:robot"));

    let proxy = bed.plane.proxy()?;
    let client = (bed.plane.kubeconfig().through_port(proxy.port()).client()).await?;
    assert_eq!(list(client.clone()).await?, 0);
    proxy.go_silent();
    let silence = tokio::time::timeout(Duration::from_millis(500), list(client.clone()));
    assert!(silence.await.is_err());
    proxy.cut();
    assert!(list(client.clone()).await.is_err());
    proxy.restore();
    assert_eq!(list(client).await?, 0);

    let watch = bed.plane.watch_nodes().await?;
    bed.fleet.boot(1, &Boot::stock_kops()).await?;
    bed.plane.restart_api_server().await?;
    bed.fleet.boot(1, &Boot::stock_kops()).await?;
    eventually("the watch has resumed", async || watch.registered() == 2).await;
    assert!(watch.deleted().is_empty());
    Ok(())
}
