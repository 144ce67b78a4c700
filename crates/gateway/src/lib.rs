//! The running proxy: it takes calls from clients, passes each through one pipeline, and runs
//! those that the policy allows. Start reading at [`pipeline`].

// The layers, top to bottom. A module imports only those below it; `.ci/layers.py` reads this list.
pub mod front;

pub mod instance;

pub mod pipeline;

pub mod servers;

pub mod hooks;

pub mod data_flow;

pub mod approval;

pub mod secret_writes;

pub mod launch;

pub mod pause;

pub mod plan;

pub mod catalog;

pub mod pins;

pub mod config_edit;

pub mod tools;

pub mod snippet;

pub mod skills;

pub mod components;

pub mod upstream;

pub mod login;

pub mod access;

pub mod telemetry;

pub mod jail;

pub mod undo;

pub mod secrets;

pub mod egress;

pub mod transport;

pub mod diagnostics;
