//! Tests through the real binary and the real kernel. They need only bash, the core utilities and `cc`.

// Tests start the binary and its peers themselves, and some hold long tables of cases.
#![allow(clippy::disallowed_methods, clippy::too_many_lines)]

mod client;
mod http_client;
mod model;
mod puppet;
mod world;

mod agent;
mod agent_yaml;
mod approvals;
mod arguments;
mod audit;
mod code;
mod config;
mod console;
mod containers;
mod diagnostics;
mod files;
mod flow;
mod headless;
mod homes;
mod hooks;
mod http;
mod import;
mod init;
mod install;
mod jail;
mod jobs;
mod launchers;
mod learn;
mod library;
mod messages;
mod network;
mod own_settings;
mod own_tools;
mod pause;
mod pins;
mod pressure;
mod principals;
mod protocol;
mod questions;
mod reading_calls;
mod refusals;
mod reload;
mod remote;
mod replay;
mod rules;
mod shell;
mod skills;
mod status;
mod tasks;
mod undo;
mod upstream;
mod web;
