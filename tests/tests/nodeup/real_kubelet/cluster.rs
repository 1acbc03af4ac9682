//! A control plane, an operator and one machine.

use k8s_openapi::api::core::v1::Node;
use muster_crds::names;
use muster_testbed::cloud::{Action, Group, NODE_KEY, Preset};
use muster_testbed::kubelet::{Machine, SANDBOX_FLAG};
use muster_testbed::programs::{find, workspace_binary};
use muster_testbed::{Operator, TestBed, eventually, is_initialized};

use crate::shipped;

pub struct Cluster {
    pub machine: Machine,
    pub operator: Option<Operator>,
    pub bed: TestBed,
}

impl Cluster {
    /// EC2 starts in a blackout, so a Node that is initialised owes that to its report.
    pub async fn start(extra_programs: &[&str]) -> Self {
        Self::start_on(TestBed::start().await.unwrap(), extra_programs).await
    }

    pub async fn start_on(bed: TestBed, extra_programs: &[&str]) -> Self {
        bed.cloud.set_preset(Preset::Blackout);
        bed.cloud
            .put_group(Group::new("workers", 1).with_hook("launch"));
        let controllers = "--controllers=cloud-node-controller";
        let operator = bed.operator().args(["--leader-elect=false", controllers]);
        let operator = operator.start().await.unwrap();
        let mut programs = vec![workspace_binary("nodeup").unwrap()];
        programs.extend(extra_programs.iter().map(|name| find(name).unwrap()));
        let machine = Machine::boot(bed.cloud.launch(), &bed.cloud, Some(&bed.plane), &programs);
        Self {
            machine: machine.await.unwrap(),
            operator: Some(operator),
            bed,
        }
    }

    pub fn id(&self) -> &str {
        &self.machine.instance.id
    }

    /// A shipped userdata for this cluster, with `spec` added to its config.
    pub fn userdata(&self, name: &str, spec: &[&str]) -> String {
        let plane = &self.bed.plane;
        let address = format!("127.0.0.1:{}", plane.port());
        let text = shipped::userdata(name, &address, plane.ca_certificate());
        text.replace("  join:\n", &format!("  {}\n  join:\n", spec.join("\n  ")))
    }

    /// Serves it from IMDS, and runs its script as cloud-init would.
    pub fn first_boot(&self, userdata: &str) {
        let content = Some(userdata.into());
        (self.bed.cloud).update(self.id(), |instance| instance.imds.user_data = content);
        self.machine.sh(shipped::script(userdata)).unwrap();
    }

    pub fn set_lifecycle_state(&self, state: &str) {
        (self.bed.cloud).update(self.id(), |instance| instance.join_group("workers", state));
    }

    /// Gives the machine a kubelet's credentials, and returns the flags that use them.
    pub fn ready_made_credentials(&self, node_name: &str) -> String {
        let user = format!("system:node:{node_name}");
        let kubeconfig = self.bed.plane.kubeconfig_for(&user, &["system:nodes"]);
        let content = std::fs::read(kubeconfig.path()).unwrap();
        self.machine
            .write("/var/lib/kubelet/kubeconfig", content)
            .unwrap();
        format!("--kubeconfig=/var/lib/kubelet/kubeconfig {SANDBOX_FLAG}")
    }

    pub async fn node(&self, name: &str) -> Option<Node> {
        self.bed.plane.nodes().get_opt(name).await.unwrap()
    }

    /// Waits until the Node is Ready and initialised, and checks what the operator went by.
    pub async fn joined(&self, name: &str, source: &str) -> Node {
        let is_up = |node: Node| {
            let conditions = node
                .status
                .iter()
                .flat_map(|s| s.conditions.iter().flatten());
            let ready = conditions.filter(|c| c.type_ == "Ready" && c.status == "True");
            ready.count() == 1 && is_initialized(&node)
        };
        eventually("the Node is up", async || {
            self.node(name).await.is_some_and(is_up)
        })
        .await;
        let node = self.node(name).await.unwrap();
        let instance = &self.machine.instance;
        let annotations = node.metadata.annotations.as_ref().unwrap();
        assert_eq!(annotations[names::ANNOTATION_INITIALIZED_FROM], source);
        assert_eq!(
            node.spec.as_ref().unwrap().provider_id,
            Some(instance.provider_id())
        );
        assert_eq!(label(&node, names::LABEL_ZONE_ID), instance.zone_id());
        let describes = self.bed.cloud.count_calls(|call| {
            call.caller == NODE_KEY && call.action != Action::CompleteLifecycleAction
        });
        assert_eq!(describes, 0);
        node
    }
}

pub fn label<'a>(node: &'a Node, key: &str) -> &'a str {
    &node.metadata.labels.as_ref().unwrap()[key]
}
