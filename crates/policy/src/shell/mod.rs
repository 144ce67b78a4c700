//! Analyses a shell command to find every program that it would start and every file that it names.
//!
//! The analysis errs towards refusal: a construct whose effect depends on data is reported as an
//! [`Objection`]. The jail backs it up, because no analysis of the text can know what a script or an
//! interpreter will do.
//!
//! `parser` turns the text into the tree that `syntax` defines. `walk` visits that tree, and hands
//! each command to `builtins` or `programs` and each assignment to `variables`.

mod argument;
mod arithmetic;
mod builtins;
mod hidden;
mod normalize;
mod options;
mod parser;
mod programs;
mod syntax;
mod variables;
mod walk;
mod wrappers;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use argument::{Argument, ArgumentForm};
pub use hidden::{Hidden, loose_words};
pub use normalize::normalize_lexically;
pub use parser::SyntaxError;
use walk::Walker;

use crate::profiles::{ProgramProfile, Reach};

/// Everything that the analysis found in one command line.
#[derive(Debug, Default)]
pub struct ScriptAnalysis {
    pub commands: Vec<Invocation>,
    pub files: Vec<FileUse>,
    pub objections: Vec<Objection>,
    /// Whether a redirection or an option writes a file.
    pub writes_files: bool,
    /// Whether a redirection names `/dev/tcp/...` or `/dev/udp/...`, for which bash opens a socket.
    pub opens_sockets: bool,
}

/// A builtin or a program that the script may run.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// The command name as it is written, which may be a path.
    pub program: String,
    pub kind: CommandKind,
    /// The subcommand is not one that the program defines, so it may be an alias of any of them.
    pub may_be_alias: bool,
    /// What rules are matched against: the arguments, less the options before a subcommand.
    pub arguments: Vec<Argument>,
    /// The options before a subcommand, with their values.
    pub leading_options: Vec<Argument>,
    /// The working directory, if it is known.
    pub cwd: Option<PathBuf>,
    /// The program's profile, then its subcommand's.
    pub profiles: Vec<&'static ProgramProfile>,
}

/// What a command name refers to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommandKind {
    /// A builtin that needs no entry in the allowlist.
    HarmlessBuiltin,
    /// A builtin that needs an entry in the allowlist. `source` is the only one.
    RestrictedBuiltin,
    /// An external program.
    Program,
}

/// A file that a redirection, an option or an operand names.
#[derive(Debug)]
pub struct FileUse {
    /// An absolute path, whose symbolic links have not been resolved.
    pub path: PathBuf,
    pub writes: bool,
    /// Whether the program only looks at the file from outside, as `ls` does.
    pub is_only_named: bool,
    /// Whether it is a folder that only becomes the working directory.
    pub is_only_entered: bool,
    /// Whether the word is certainly a path. An operand is only probably one, so an attempt to read
    /// an operand that does not exist is left to the program.
    pub is_certain: bool,
    /// Whether what is read goes into variables, as in `export $(cat FILE)`.
    pub sets_variables: bool,
    /// Whether the program stores a setting in it, as `git config` does. A jail judges each setting.
    pub stores_setting: bool,
}

/// A reason to refuse the script under an allowlist, whichever programs it has.
#[derive(Debug, PartialEq)]
pub struct Objection {
    pub reason: String,
    /// Advice on how to write the command so that it is accepted.
    pub fix: &'static str,
    /// The objection does not apply where the policy lets any program in the workdir run.
    pub is_waived_for_builds: bool,
    pub hidden: Hidden,
}

impl Invocation {
    /// How much of the policy's grants this command needs. A subcommand's profile overrides its
    /// program's, and a program about which nothing is known is treated as a build.
    pub fn reach(&self) -> Reach {
        if self.kind == CommandKind::HarmlessBuiltin {
            return Reach::Read;
        }
        self.profiles
            .iter()
            .rev()
            .find_map(|profile| profile.reach)
            .unwrap_or(Reach::Build)
    }
}

impl ScriptAnalysis {
    /// Analyses `command` as if it started in `cwd`, with `~` standing for `home`. `max_depth` limits
    /// both the nesting of the syntax and the chain of programs that start other programs.
    pub fn analyze(
        command: &str,
        cwd: &Path,
        home: &Path,
        max_depth: u64,
    ) -> Result<Self, SyntaxError> {
        Walker::new(cwd, home, max_depth).walk(command)
    }

    /// The same, for a policy under which any command may run. It goes on into what it objects to, as
    /// far as it can. Text that cannot be parsed is left for bash to judge, and could run anything.
    pub fn analyze_leniently(
        command: &str,
        cwd: &Path,
        home: &Path,
        max_depth: u64,
    ) -> Result<Self, SyntaxError> {
        let mut walker = Walker::new(cwd, home, max_depth);
        walker.allows_any = true;
        match walker.walk(command) {
            Err(error) if error != SyntaxError::TooDeep && !command.contains('\0') => {
                let objection = Objection {
                    reason: format!("the command cannot be parsed: {error}"),
                    fix: "correct the command, or write it more simply",
                    is_waived_for_builds: false,
                    hidden: Hidden::Anything,
                };
                Ok(Self {
                    objections: vec![objection],
                    ..Self::default()
                })
            }
            result => result,
        }
    }

    /// The external programs, each listed once, in the order of the text.
    pub fn programs(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let mut programs = Vec::new();
        for command in &self.commands {
            if command.kind == CommandKind::Program && seen.insert(&command.program) {
                programs.push(command.program.clone());
            }
        }
        programs
    }
}
