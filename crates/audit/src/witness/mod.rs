//! Witnesses (c2sp.org/tlog-witness): others who cosign a checkpoint only if it extends the last
//! one that they saw.

pub mod cosignature;

// A log's side.
mod client;
mod submission;

// A verifier's side.
mod policy;

// A witness's side.
mod ledger;
mod registry;
mod server;

pub use client::fetch_latest_checkpoint;
pub use ledger::WitnessLedger;
pub use policy::WitnessPolicy;
pub use registry::WitnessRegistry;
pub use server::serve;
pub(crate) use submission::WitnessSelection;
