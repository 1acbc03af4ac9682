//! What we ship, in the hands of the real `kops` and `channels`. `MUSTER_KOPS` and
//! `MUSTER_KOPS_CHANNELS` name them, and `moto_server` stands in for AWS.

mod admission_policy;
mod channels;
mod cluster_spec;
mod kops;
mod preflight;

// Shared with other test targets, which use the rest of them.
#[allow(dead_code)]
#[path = "../kubectl/kops_cluster.rs"]
mod kops_cluster;
#[allow(dead_code)]
#[path = "../kubectl/plugin.rs"]
mod plugin;
#[allow(dead_code)]
#[path = "../deploy/shipped.rs"]
mod shipped;
#[allow(dead_code)]
#[path = "../kubectl/stand_ins.rs"]
mod stand_ins;
