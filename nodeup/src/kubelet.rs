//! What the kubelet is told.

pub mod flags;
pub mod report;
#[cfg(test)]
mod tests;
