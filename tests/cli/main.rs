//! Tests through the real binary and the real kernel. They need only bash, the core utilities and `cc`.

// Tests start the binary and its peers themselves.
#![allow(clippy::disallowed_methods)]

mod client;
mod world;

mod audit;
mod config;
mod files;
mod jail;
mod jobs;
mod launchers;
mod network;
mod protocol;
mod shell;
mod upstream;
mod web;
