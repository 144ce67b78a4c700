//! Reads a shell command for every program that it would start and every file that it names.
//!
//! The answer errs towards refusal: a construct whose effect depends on data is an [`Objection`].
//! The jail backs it, since no reading of the text can know what a script or an interpreter will do.

mod argument;
mod builtins;
mod cursor;
mod grammar;
mod options;
mod programs;
mod syntax;
mod variables;
mod walk;
mod words;

use std::path::{Path, PathBuf};

pub use argument::{Argument, Form};
pub use cursor::SyntaxError;

use super::profiles::{Profile, Reach};

#[derive(Debug, Default)]
pub struct Script {
    pub commands: Vec<Command>,
    pub files: Vec<FileUse>,
    pub objections: Vec<Objection>,
    /// Whether a redirection or an option writes a file.
    pub writes: bool,
}

#[derive(Clone, Debug)]
pub struct Command {
    /// As written.
    pub program: String,
    pub kind: Kind,
    /// Its subcommand is not one of the program's own, so it may stand for any of them.
    pub may_be_alias: bool,
    /// What rules are matched against: the arguments, less the options before a subcommand.
    pub arguments: Vec<Argument>,
    /// The options before a subcommand, with their values.
    pub leading_options: Vec<Argument>,
    /// Where it runs, if that is known.
    pub folder: Option<PathBuf>,
    /// The program's profile, then its subcommand's.
    pub profiles: Vec<&'static Profile>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A builtin that needs no entry in the allowlist.
    Harmless,
    /// A builtin that does: `source`.
    Builtin,
    Program,
}

#[derive(Debug)]
pub struct FileUse {
    /// Absolute, with its links not yet followed.
    pub path: PathBuf,
    pub writes: bool,
    /// An operand is only probably a path, so reading one that does not exist is left to the program.
    pub certain: bool,
}

#[derive(Debug, PartialEq)]
pub struct Objection {
    pub reason: String,
    pub fix: &'static str,
    /// It does not apply where the policy lets any program in the workdir run.
    pub is_moot_for_builds: bool,
}

impl Command {
    pub fn reach(&self) -> Reach {
        match self.kind {
            Kind::Harmless => Reach::Read,
            _ => self
                .profiles
                .iter()
                .rev()
                .find_map(|profile| profile.reach)
                .unwrap_or(Reach::Build),
        }
    }
}

impl Script {
    /// `command` starts in `folder`, and `~` is `home`.
    pub fn read(
        command: &str,
        folder: &Path,
        home: &Path,
        max_depth: u64,
    ) -> Result<Self, SyntaxError> {
        if command.contains('\0') {
            return Err(SyntaxError::Ambiguous("a NUL character"));
        }
        let mut walk = walk::Walk::new(folder, home, max_depth);
        walk.top_level(&grammar::parse(command, max_depth)?);
        Ok(walk.finish())
    }

    /// Each program once, in the order of the text.
    pub fn programs(&self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let programs = self
            .commands
            .iter()
            .filter(|command| command.kind == Kind::Program);
        programs
            .filter(|command| seen.insert(&command.program))
            .map(|command| command.program.clone())
            .collect()
    }
}
