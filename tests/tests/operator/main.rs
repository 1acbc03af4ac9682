//! The real `muster-operator` against a real API server and the simulated cloud.

mod cloud_faults;
mod dry_run;
mod event_cap;
mod groups;
mod held_watch;
mod high_availability;
mod initialization;
mod lifecycle;
mod moto;
mod neighbours;
mod parity;
mod stale_view;
mod support;
mod traces;
