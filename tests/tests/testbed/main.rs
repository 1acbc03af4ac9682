//! Tests of the test bed itself, since every other test believes what it says, and of the commands
//! that are built on it.

mod aws;
mod benchmark;
mod control_plane;
mod demo;
mod imds;
mod programs;
