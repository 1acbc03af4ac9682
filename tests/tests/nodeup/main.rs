//! The real `nodeup` against the simulated cloud, and real kubelets that it starts.

mod beside;
mod broken_log;
mod check_config;
mod command_join;
mod doctor;
mod endless_answers;
mod folder_node;
mod hook_routes;
mod real_kubelet;
mod reports;
mod run;
mod servers;
mod shipped;
mod sizing;
mod userdata;
mod warm_pool;
