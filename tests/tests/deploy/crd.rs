//! The NodeGroup CRD.

use kube::CustomResourceExt;
use muster_crds::node_group::NodeGroup;

use crate::shipped;

/// The chart has a copy, because Helm reads nothing outside a chart's folder.
const COPIES: [&str; 2] = ["crds/nodegroups.yaml", "chart/files/nodegroups.yaml"];

#[test]
fn the_committed_crd_is_current() {
    let yaml = serde_saphyr::to_string(&NodeGroup::crd()).unwrap();
    let expected =
        format!("# Generated from crds/src/node_group.rs by deploy/generate. Do not edit.\n{yaml}");
    for copy in COPIES {
        if std::env::var_os("MUSTER_WRITE_CRD").is_some() {
            std::fs::write(shipped::path(copy), &expected).unwrap();
        }
        assert!(
            shipped::text(copy) == expected,
            "deploy/{copy} is stale: run deploy/generate"
        );
    }
}
