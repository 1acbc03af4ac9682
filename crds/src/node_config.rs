//! The configuration file of `nodeup`.
