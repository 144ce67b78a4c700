//! Why a change is refused for the sake of undo, and how to allow it.

use std::io;

const GO_WITHOUT: &str = "go without undo, with [undo] enabled = false";

/// What a file was could not be kept, so the file must stay as it is.
#[derive(Debug, thiserror::Error)]
pub enum KeepError {
    #[error("its {megabytes} MB do not fit in the {max_mb} MB that undo may keep")]
    TooLarge { megabytes: u64, max_mb: u64 },
    #[error("undo's {max_mb} MB are taken up by today's copies")]
    StoreFull { max_mb: u64 },
    #[error("undo follows at most {0} files in one call")]
    TooManyFiles(usize),
    #[error("it has lost the name by which it was opened, and undo may hold it")]
    Nameless,
    #[error("undo cannot keep what it was: {0}")]
    Io(#[from] io::Error),
}

impl KeepError {
    /// The error that a jailed program is given.
    pub fn errno(&self) -> i32 {
        match self {
            Self::TooLarge { .. } | Self::StoreFull { .. } | Self::TooManyFiles(_) => libc::EDQUOT,
            Self::Nameless => libc::EACCES,
            Self::Io(error) => error.raw_os_error().unwrap_or(libc::EIO),
        }
    }

    pub fn fix(&self) -> String {
        match self {
            Self::TooLarge { .. } => {
                "ask the user to make this change, or to raise [undo] max_mb".into()
            }
            Self::StoreFull { .. } => "ask the user to raise [undo] max_mb, or to drop the copies \
                                       with `ravenclaws cache clean undo`"
                .into(),
            Self::TooManyFiles(_) => "do the work in several calls".into(),
            Self::Nameless => "open it by a name that it has".into(),
            Self::Io(error) => match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => format!(
                    "ask the user to make room on the disk of the state folder, as \
                     `ravenclaws cache clean` does, or to {GO_WITHOUT}"
                ),
                io::ErrorKind::FileTooLarge => "ask the user to raise [limits] file_mb".into(),
                _ => format!("ask the user to make this change, or to {GO_WITHOUT}"),
            },
        }
    }
}
