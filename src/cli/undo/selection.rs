//! Finds the entries of the store that a command means.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_config::Config;
use ravenclaws_sys::paths::same_file;
use ravenclaws_undo::{Entry, ProjectStore, Subject, UndoStore};

use super::UndoArgs;
use crate::cli::CliError;

/// All that is kept for one project.
pub struct ProjectHistory {
    pub project: PathBuf,
    pub store: ProjectStore,
    /// Oldest first.
    pub entries: Vec<Entry>,
    undone: HashSet<String>,
}

impl ProjectHistory {
    /// The histories of the projects that have entries. Those that are too old are dropped first.
    pub fn all(store: &UndoStore) -> io::Result<Vec<Self>> {
        store.sweep()?;

        let mut histories = Vec::new();
        for store in store.projects()? {
            let entries = store.entries()?;
            if let Some(first) = entries.first() {
                histories.push(Self {
                    project: first.header.project.clone(),
                    undone: ProjectStore::undone(&entries),
                    store,
                    entries,
                });
            }
        }
        Ok(histories)
    }

    /// The innermost project that is `folder`, or holds it.
    pub fn around<'a>(histories: &'a [Self], folder: &Path) -> Option<&'a Self> {
        let holding = histories
            .iter()
            .filter(|history| folder.starts_with(&history.project));
        holding.max_by_key(|history| history.project.as_os_str().len())
    }

    pub fn is_undone(&self, entry: &Entry) -> bool {
        self.undone.contains(entry.name())
    }

    /// The entries that are not undone and are no undos themselves, oldest first.
    pub fn standing(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().filter(|entry| {
            !matches!(entry.header.subject, Subject::Undo(_)) && !self.is_undone(entry)
        })
    }

    /// The undos that were cut short while they were taking back one of `selected`.
    fn unfinished_undos_of(&self, selected: &[&Entry]) -> Vec<&Entry> {
        let mut unfinished = Vec::new();
        for entry in &self.entries {
            if let Subject::Undo(names) = &entry.header.subject
                && !entry.is_complete()
                && !self.is_undone(entry)
                && selected
                    .iter()
                    .any(|chosen| names.iter().any(|name| name == chosen.name()))
            {
                unfinished.push(entry);
            }
        }
        unfinished
    }

    /// The number of the undo that has taken `entry` back.
    pub fn undone_by(&self, entry: &Entry) -> Option<u64> {
        if !self.is_undone(entry) {
            return None;
        }
        let undo = self
            .entries
            .iter()
            .rfind(|undo| match &undo.header.subject {
                Subject::Undo(names) => names.iter().any(|name| name == entry.name()),
                Subject::Call | Subject::Launch => false,
            });
        undo.map(|undo| undo.header.seq)
    }
}

/// The entries that an undo is to take back, all of one project.
pub struct Selection<'a> {
    pub history: &'a ProjectHistory,
    pub entries: Vec<&'a Entry>,
}

pub fn select<'a>(
    histories: &'a [ProjectHistory],
    config: &Config,
    args: &UndoArgs,
) -> Result<Selection<'a>, CliError> {
    let mut selection = match (args.seq, &args.run) {
        (Some(seq), _) => by_number(histories, config, seq)?,
        (None, Some(run)) => by_run(histories, run, args)?,
        (None, None) => by_time(histories, config, args)?,
    };
    let unfinished = selection.history.unfinished_undos_of(&selection.entries);
    selection.entries.extend(unfinished);
    Ok(selection)
}

fn by_number<'a>(
    histories: &'a [ProjectHistory],
    config: &Config,
    seq: u64,
) -> Result<Selection<'a>, CliError> {
    // Each log has its own numbers, and a log that is started anew repeats them.
    let mut candidates = Vec::new();
    for history in histories {
        for entry in &history.entries {
            let log = &entry.header.log;
            if entry.header.seq == seq && (*log == config.log || same_file(log, &config.log)) {
                candidates.push((history, entry));
            }
        }
    }
    let Some(&(history, newest)) = candidates.iter().max_by_key(|(_, entry)| entry.started())
    else {
        return Err(nothing_kept(config, &format!("of call {seq}")));
    };

    let mut entries = Vec::new();
    for (_, entry) in candidates {
        if entry.header.run == newest.header.run && !history.is_undone(entry) {
            entries.push(entry);
        }
    }
    if let Some(undo) = history.undone_by(newest)
        && entries.is_empty()
    {
        return Err(CliError::failure(format!(
            "{seq} is undone already; `ravenclaws undo {undo}` makes its changes again"
        )));
    }
    Ok(Selection { history, entries })
}

fn by_run<'a>(
    histories: &'a [ProjectHistory],
    run: &str,
    args: &UndoArgs,
) -> Result<Selection<'a>, CliError> {
    let mut selections = Vec::new();
    let mut runs = HashSet::new();
    for history in histories {
        let of_run = history
            .standing()
            .filter(|entry| entry.header.run.starts_with(run));
        let entries: Vec<&Entry> = of_run.filter(|entry| is_recent(entry, args)).collect();
        runs.extend(entries.iter().map(|entry| entry.header.run.as_str()));
        if !entries.is_empty() {
            selections.push(Selection { history, entries });
        }
    }

    if runs.len() > 1 {
        let mut runs = Vec::from_iter(runs);
        runs.sort_unstable();
        return Err(CliError::usage(format!(
            "several runs start with `{run}`; name one of {}",
            runs.join(", ")
        )));
    }
    if selections.len() > 1 {
        return Err(CliError::failure(
            "that run has worked in several projects; use --since in each of them",
        ));
    }
    selections.pop().ok_or_else(|| {
        CliError::failure(format!(
            "no run that starts with `{run}` has changes left to undo; `ravenclaws changes` \
             lists the calls and their runs"
        ))
    })
}

fn by_time<'a>(
    histories: &'a [ProjectHistory],
    config: &Config,
    args: &UndoArgs,
) -> Result<Selection<'a>, CliError> {
    let place = format!("to undo in {}", config.workdir.display());
    let Some(history) = ProjectHistory::around(histories, &config.workdir) else {
        return Err(nothing_kept(config, &place));
    };

    let entries: Vec<&Entry> = if args.since.is_some() {
        history
            .standing()
            .filter(|entry| is_recent(entry, args))
            .collect()
    } else {
        let is_call = |entry: &&Entry| entry.header.subject == Subject::Call;
        Vec::from_iter(history.standing().rfind(is_call))
    };
    if entries.is_empty() {
        let when = if args.since.is_some() {
            " from that time on"
        } else {
            ""
        };
        return Err(CliError::failure(format!(
            "there are no changes left {place}{when}; `ravenclaws changes` lists the calls"
        )));
    }
    Ok(Selection { history, entries })
}

fn is_recent(entry: &Entry, args: &UndoArgs) -> bool {
    args.since.is_none_or(|since| entry.started() >= since)
}

fn nothing_kept(config: &Config, what: &str) -> CliError {
    let why = if config.undo.enabled {
        "none were made, or their copies have expired or been cleaned; `ravenclaws changes` lists the calls"
    } else {
        "undo is off ([undo] enabled = false)"
    };
    CliError::failure(format!("there are no changes {what}: {why}"))
}
