//! Muster's test bed: a real control plane, a simulated AWS and hollow nodes.
