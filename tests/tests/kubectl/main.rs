//! `kubectl muster`, against a real API server, the real operator and a simulated AWS.

mod connection;
mod gateway;
mod kops_cluster;
mod large_fleet;
mod no_information;
mod plugin;
mod pods;
mod preflight;
mod rollouts;
mod scale_up;
mod setting;
mod stand_ins;
mod whose_nodes;
