//! What is in deploy/: that it is current, and that it works on a real API server.

mod crd;
mod shipped;
