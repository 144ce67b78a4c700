//! Witnesses (c2sp.org/tlog-witness): others who cosign a checkpoint only if it extends the last that they saw.

mod client;
pub mod cosignature;
mod demand;
mod ledger;
mod server;
mod visit;

pub use client::latest;
pub use demand::Demand;
pub use ledger::{Ledger, Registry};
pub use server::serve;
