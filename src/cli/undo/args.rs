//! The grammar of `changes` and `undo`. Clap turns the doc comments into `--help`.

use std::time::SystemTime;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::cli::audit::{Filters, LogSelection, parse_period_start};

#[derive(Args)]
pub struct ChangesArgs {
    /// One call, by the number that `audit show` gives it
    #[arg(conflicts_with = "Filters")]
    pub seq: Option<u64>,
    /// Show what changed in each file, with secrets hidden
    #[arg(long)]
    pub diff: bool,
    #[command(flatten)]
    pub selection: LogSelection,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(Args)]
pub struct UndoArgs {
    /// A call, or an earlier undo, by the number that `changes` gives it [default: the newest call that is not undone]
    #[arg(conflicts_with_all = ["run", "since"])]
    pub seq: Option<u64>,
    /// The calls of the run whose id starts so
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub run: Option<String>,
    /// This project's calls from this time on: "2026-03-01 14:30" (UTC), or as long ago as 90m or 2d
    #[arg(long, value_name = "TIME", value_parser = parse_period_start)]
    pub since: Option<SystemTime>,
    /// Only show what would be done
    #[arg(long, alias = "print")]
    pub dry_run: bool,
    /// Go on even if files have changed since; those versions are kept, so this too can be undone
    #[arg(long)]
    pub force: bool,
    /// Ask nothing, as without a terminal
    #[arg(short, long)]
    pub yes: bool,
}
