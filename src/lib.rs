//! A policy, jail and audit proxy between MCP clients and their tools.
//!
//! One policy decides, the kernel enforces that same policy, and the log proves it.
//! The product is the `ravenclaws` command; this library only holds its entry point.

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!(
    "ravenclaws needs Linux (or WSL2) on x86-64 or AArch64: its jail is Landlock and seccomp"
);

// The layers, top to bottom. A module imports only those below it; `.ci/layers.py` reads this list.
mod cli;

mod console;

mod front;

mod agent;

mod oversight;

mod control;

mod setup;

mod learn;

mod instance;

mod gate;

mod plan;

mod catalog;

mod amend;

mod tools;

mod snippet;

mod skills;

mod components;

mod hooks;

mod upstream;

mod login;

mod access;

mod telemetry;

mod approval;

mod pins;

mod jail;

mod egress;

mod audit;

mod state;

mod net;

mod config;

mod policy;

mod screen;

mod wire;

mod model;

#[allow(unsafe_code)]
mod sys;

#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;

/// Runs the command line of this process and returns its exit status.
pub fn run() -> std::process::ExitCode {
    cli::run()
}
