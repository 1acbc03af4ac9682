//! The real `nodeup` against the simulated cloud, and real kubelets that it starts.

mod beside;
mod command_join;
mod doctor;
mod folder_node;
mod real_kubelet;
mod reports;
mod run;
mod shipped;
mod warm_pool;
