//! What the `audit` commands are given: logs, keys and notes. Long reads of a log show a progress bar.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ravenclaws_audit as audit;
use ravenclaws_audit::{Checkpoint, LogFiles, SavedCheckpoint, SigningKeys, VerifyReport};
use ravenclaws_config::audit::Vkey;
use ravenclaws_gateway::instance::Setting;
use tempfile::NamedTempFile;

use super::{Fault, usage};

pub const NOTE_BYTES: usize = 1 << 20;
/// A shorter read is over before a bar could be seen.
const LONG_READ_BYTES: u64 = 16 << 20;

pub struct Inputs<'a> {
    pub setting: &'a Setting,
    /// It is drawn only on a terminal.
    pub progress: ProgressBar,
    /// Copies of pipes, which can be read only once.
    copies: RefCell<Vec<NamedTempFile>>,
}

pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> Fault {
    move |error| usage(format!("cannot read {}: {error}", path.display()))
}

pub fn bytes_of(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(most as u64)
        .read_to_end(&mut bytes)
        .map(|_| bytes)
}

/// With no blank lines around it.
pub fn plain_text(bytes: &[u8]) -> String {
    format!("{}\n", audit::normalize_text(bytes).trim())
}

pub fn text_of(path: &Path, most: usize) -> Result<String, Fault> {
    let bytes = bytes_of(path, most + 1).map_err(unreadable(path))?;
    let too_large = || {
        usage(format!(
            "{} is larger than {} MiB",
            path.display(),
            most >> 20
        ))
    };
    (bytes.len() <= most)
        .then(|| plain_text(&bytes))
        .ok_or_else(too_large)
}

/// The keys in `given`, which is a key or else a file with one on each line.
pub fn keys_in(
    flag: &str,
    given: &str,
    parse: fn(&str) -> Result<Vkey, &'static str>,
) -> Result<Vec<Vkey>, Fault> {
    let is_file = given.parse::<Vkey>().is_err() && Path::new(given).exists();
    let text = if is_file {
        text_of(Path::new(given), NOTE_BYTES)?
    } else {
        plain_text(given.as_bytes())
    };
    let wrong = |why| {
        usage(format!(
            "{flag} is not a verifier key, nor a file of such keys: {why}"
        ))
    };
    let keys: Vec<Vkey> = text
        .lines()
        .filter(|line| !line.is_empty())
        .map(parse)
        .collect::<Result<_, _>>()
        .map_err(wrong)?;
    if keys.is_empty() {
        Err(wrong("it is empty"))
    } else {
        Ok(keys)
    }
}

impl<'a> Inputs<'a> {
    pub fn new(setting: &'a Setting) -> Self {
        let style =
            ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes}, {eta} left");
        let progress = ProgressBar::new(0)
            .with_style(style.expect("a fixed template"))
            .with_finish(ProgressFinish::AndClear);
        Self {
            setting,
            progress,
            copies: RefCell::default(),
        }
    }

    pub fn path(&self, given: Option<&Path>) -> Result<PathBuf, Fault> {
        Ok(given.map_or_else(
            || self.setting.config().map(|config| config.log),
            |log| Ok(self.setting.places.current.join(log)),
        )?)
    }

    /// The given log, or the config's. One that is gone though a checkpoint of it is kept reads as empty.
    pub fn log(&self, given: Option<&Path>) -> Result<LogFiles, Fault> {
        let mut path = self.path(given)?;
        match path.metadata() {
            Ok(about) if about.file_type().is_fifo() => {
                let mut copy = NamedTempFile::new()?;
                File::open(&path)
                    .and_then(|mut pipe| io::copy(&mut pipe, &mut copy))
                    .map_err(unreadable(&path))?;
                path = copy.path().into();
                self.copies.borrow_mut().push(copy);
            }
            Err(error)
                if SavedCheckpoint::load(&self.setting.state, &path)?.is_none()
                    && LogFiles::new(&path)
                        .segments(0)
                        .unwrap_or_default()
                        .is_empty() =>
            {
                return Err(unreadable(&path)(error));
            }
            _ => {}
        }
        Ok(self.metered(&path))
    }

    pub fn metered(&self, log: &Path) -> LogFiles {
        let progress = self.progress.clone();
        let meter = move |read, total| {
            if total >= LONG_READ_BYTES {
                progress.set_length(total);
                progress.set_position(read);
            }
        };
        LogFiles {
            on_progress: Some(Arc::new(meter)),
            ..LogFiles::new(log)
        }
    }

    /// The key that `flag` gives, or else this user's first, which has signed for each later one.
    pub fn key(&self, flag: &str, given: Option<&str>) -> Result<Vkey, Fault> {
        let Some(given) = given else {
            let keys = SigningKeys::load(&self.setting.state)?;
            return Ok(keys
                .ok_or_else(|| {
                    usage(format!(
                        "this user has no key; give the log's key with {flag}"
                    ))
                })?
                .generations[0]
                .verifier
                .clone());
        };
        let [key] = keys_in(flag, given, Vkey::parse_log_key)?
            .try_into()
            .map_err(|_| usage(format!("{flag} takes one key")))?;
        Ok(key)
    }

    pub fn verify(
        &self,
        log: &LogFiles,
        key: &Vkey,
        more: &[Checkpoint],
    ) -> Result<VerifyReport, Fault> {
        audit::verify_as_owner(&self.setting.state, log, key, more).map_err(unreadable(&log.path))
    }

    /// The log with this origin: one of `given`, or else one of this user's.
    pub fn log_of(&self, origin: &str, given: &[LogFiles]) -> Result<Option<LogFiles>, Fault> {
        let own = SavedCheckpoint::all(&self.setting.state)
            .into_iter()
            .filter(|kept| kept.has_origin(origin))
            .filter_map(|kept| kept.log);
        for log in given
            .iter()
            .cloned()
            .chain(own.map(|path| self.metered(&path)))
        {
            if log
                .origin()
                .map_err(unreadable(&log.path))?
                .is_some_and(|found| found == origin)
            {
                return Ok(Some(log));
            }
        }
        Ok(None)
    }

    /// `outer` itself, and the logs that `--inner` names.
    pub fn with_inner(&self, outer: &LogFiles, inner: &[PathBuf]) -> Result<Vec<LogFiles>, Fault> {
        [Ok(outer.clone())]
            .into_iter()
            .chain(inner.iter().map(|path| self.log(Some(path))))
            .collect()
    }
}
