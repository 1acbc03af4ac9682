//! What we ship, in the hands of the real `kops` and `channels`. `MUSTER_KOPS` and
//! `MUSTER_KOPS_CHANNELS` name them, and `moto_server` stands in for AWS.

mod cluster_spec;
mod kops;

#[allow(dead_code, reason = "shared with the tests of deploy/")]
#[path = "../deploy/shipped.rs"]
mod shipped;
