//! Tests of the test bed itself, since every other test believes what it says.

mod control_plane;
