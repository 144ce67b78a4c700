//! Finds and reads what the `audit` commands are given: logs, keys and notes.
//!
//! Every file but a log is read only up to a limit. A long read of a log shows a progress bar.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ravenclaws_audit::{
    Checkpoint, LogFiles, SavedCheckpoint, SigningKeys, VerifyReport, normalize_text,
    verify_as_owner,
};
use ravenclaws_config::audit::Vkey;
use ravenclaws_gateway::instance::Environment;
use tempfile::NamedTempFile;

use super::{CliError, usage};

pub const MIB: usize = 1 << 20;
/// The largest file that is read as a note, or as a list of keys.
pub const MAX_NOTE_BYTES: usize = MIB;
/// A shorter read is over before a progress bar could be seen.
const LONG_READ_BYTES: u64 = 16 << 20;

/// Opens logs and keys for one command.
pub struct AuditInputs<'a> {
    pub environment: &'a Environment,
    /// The bar is drawn only on a terminal. Clear it before printing.
    pub progress: ProgressBar,
    /// A pipe can be read only once, so a log in a pipe is copied. The copies go with this value.
    pipe_copies: RefCell<Vec<NamedTempFile>>,
}

impl<'a> AuditInputs<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        let style =
            ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes}, {eta} left")
                .expect("a fixed template");
        let progress = ProgressBar::new(0)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        Self {
            environment,
            progress,
            pipe_copies: RefCell::default(),
        }
    }

    /// The path of the given log, or else of the config's.
    pub fn log_path(&self, given: Option<&Path>) -> Result<PathBuf, CliError> {
        match given {
            Some(path) => Ok(self.environment.dirs.current.join(path)),
            None => Ok(self.environment.load_config()?.log),
        }
    }

    /// The given log, or else the config's. A missing file is an error only if there is no trace of
    /// the log. A log that is gone, though a checkpoint of it is saved, reads as empty.
    pub fn open_log(&self, given: Option<&Path>) -> Result<LogFiles, CliError> {
        let mut path = self.log_path(given)?;
        match path.metadata() {
            Ok(metadata) => {
                if metadata.file_type().is_fifo() {
                    path = self.copy_pipe(&path)?;
                }
            }
            Err(error) => {
                if !self.has_trace_of_log(&path)? {
                    return Err(unreadable(&path)(error));
                }
            }
        }
        Ok(self.with_progress(&path))
    }

    /// Returns the path of the copy.
    fn copy_pipe(&self, path: &Path) -> Result<PathBuf, CliError> {
        let mut copy = NamedTempFile::new()?;
        let mut pipe = File::open(path).map_err(unreadable(path))?;
        io::copy(&mut pipe, &mut copy).map_err(unreadable(path))?;

        let copy_path = copy.path().to_owned();
        self.pipe_copies.borrow_mut().push(copy);
        Ok(copy_path)
    }

    /// Whether a saved checkpoint or a segment shows that there has been a log at `path`.
    fn has_trace_of_log(&self, path: &Path) -> Result<bool, CliError> {
        if SavedCheckpoint::load(&self.environment.state_folder, path)?.is_some() {
            return Ok(true);
        }
        let segments = LogFiles::new(path).segments(0).unwrap_or_default();
        Ok(!segments.is_empty())
    }

    fn with_progress(&self, log: &Path) -> LogFiles {
        let progress = self.progress.clone();
        let on_progress = move |read, total| {
            if total >= LONG_READ_BYTES {
                progress.set_length(total);
                progress.set_position(read);
            }
        };
        LogFiles {
            on_progress: Some(Arc::new(on_progress)),
            ..LogFiles::new(log)
        }
    }

    /// `outer` itself, and then the logs that `--inner` names.
    pub fn with_inner_logs(
        &self,
        outer: &LogFiles,
        inner: &[PathBuf],
    ) -> Result<Vec<LogFiles>, CliError> {
        let mut logs = vec![outer.clone()];
        for path in inner {
            logs.push(self.open_log(Some(path))?);
        }
        Ok(logs)
    }

    /// The log with this origin: one of `given`, or else one of this user's.
    pub fn find_log(&self, origin: &str, given: &[LogFiles]) -> Result<Option<LogFiles>, CliError> {
        let users_logs = SavedCheckpoint::all(&self.environment.state_folder)
            .into_iter()
            .filter(|saved| saved.has_origin(origin))
            .filter_map(|saved| saved.log)
            .map(|path| self.with_progress(&path));

        for log in given.iter().cloned().chain(users_logs) {
            let found = log.origin().map_err(unreadable(&log.path))?;
            if found.as_deref() == Some(origin) {
                return Ok(Some(log));
            }
        }
        Ok(None)
    }

    /// The key that `flag` was given. Without one it is this user's first key, from which a chain
    /// of handovers leads to each later one.
    pub fn log_key(&self, flag: &str, given: Option<&str>) -> Result<Vkey, CliError> {
        if let Some(given) = given {
            let keys = read_keys(flag, given, Vkey::parse_log_key)?;
            let Ok([key]) = <[Vkey; 1]>::try_from(keys) else {
                return Err(usage(format!("{flag} takes one key")));
            };
            return Ok(key);
        }

        let Some(keys) = SigningKeys::load(&self.environment.state_folder)? else {
            return Err(usage(format!(
                "this user has no key; give the log's key with {flag}"
            )));
        };
        Ok(keys.generations[0].verifier.clone())
    }

    /// Verifies a log, which must reach this user's saved checkpoint of it and each of `known`.
    pub fn verify(
        &self,
        log: &LogFiles,
        key: &Vkey,
        known: &[Checkpoint],
    ) -> Result<VerifyReport, CliError> {
        verify_as_owner(&self.environment.state_folder, log, key, known)
            .map_err(unreadable(&log.path))
    }
}

/// For `map_err`: turns a failure to read `path` into a usage error.
pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> CliError {
    move |error| usage(format!("cannot read {}: {error}", path.display()))
}

/// The first `max_bytes` of a file, or all of a shorter one.
pub fn read_start(path: &Path, max_bytes: usize) -> Result<Vec<u8>, CliError> {
    let file = File::open(path).map_err(unreadable(path))?;
    let mut bytes = Vec::new();
    file.take(max_bytes as u64)
        .read_to_end(&mut bytes)
        .map_err(unreadable(path))?;
    Ok(bytes)
}

/// Normalised text that has no blank lines around it, and ends with a newline.
pub fn trimmed_text(bytes: &[u8]) -> String {
    format!("{}\n", normalize_text(bytes).trim())
}

/// The [`trimmed_text`] of a file. A file of more than `max_bytes` is an error.
pub fn read_text(path: &Path, max_bytes: usize) -> Result<String, CliError> {
    let bytes = read_start(path, max_bytes + 1)?;
    if bytes.len() > max_bytes {
        return Err(usage(format!(
            "{} is larger than {} MiB",
            path.display(),
            max_bytes / MIB
        )));
    }
    Ok(trimmed_text(&bytes))
}

/// The keys in `given`, which is a key or else a file with a key on each line.
pub fn read_keys(
    flag: &str,
    given: &str,
    parse: fn(&str) -> Result<Vkey, &'static str>,
) -> Result<Vec<Vkey>, CliError> {
    let is_file = given.parse::<Vkey>().is_err() && Path::new(given).exists();
    let text = if is_file {
        read_text(Path::new(given), MAX_NOTE_BYTES)?
    } else {
        trimmed_text(given.as_bytes())
    };

    let not_keys = |reason: &str| {
        usage(format!(
            "{flag} is not a verifier key, nor a file of such keys: {reason}"
        ))
    };
    let mut keys = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty()) {
        keys.push(parse(line).map_err(not_keys)?);
    }
    if keys.is_empty() {
        return Err(not_keys("it is empty"));
    }
    Ok(keys)
}
