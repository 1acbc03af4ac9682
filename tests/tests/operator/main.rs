//! The real `muster-operator` against a real API server and the simulated cloud.

mod cloud_faults;
mod damaged_answers;
mod dry_run;
mod event_cap;
mod gateway_client;
mod gateway_interfaces;
mod gateway_records;
mod gateway_refusals;
mod gateway_replicas;
mod gateway_waiting;
mod groups;
mod held_watch;
mod high_availability;
mod initialization;
mod lifecycle;
mod moto;
mod neighbours;
mod other_regions;
mod parity;
mod stale_view;
mod support;
mod takeover;
mod traces;
