//! Real kubelets, joined from the shipped userdata and initialised by the real operator.

mod beside;
mod cluster;
mod own_joins;
