//! One entry of the shell's allowlist or denylist, and how it matches a command.
//!
//! As an allowance, an entry matches only literal words in their places. As a denial, it matches
//! under any spelling of the program, any order of options, and any word that is not yet known.

use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::LocatedCommand;
use crate::pattern::{PathComponents, PathPattern, wildcard_matches};
use crate::profiles::program_profile;
use crate::shell::{Argument, ArgumentForm, loose_words};

/// How many of an entry's operands fit in the set of bits that tracks a match.
const MAX_TRACKED_OPERANDS: usize = 127;

/// An entry of `allowed_shell_commands` or `denied_shell_commands`.
#[derive(Clone, Debug)]
pub struct CommandRule {
    /// The entry as the user wrote it.
    pub text: String,
    /// The config that has the entry. A denial may be in any of several.
    pub file: Option<PathBuf>,
    program: ProgramPattern,
    /// The words after the program, such as `test` in `cargo test`.
    words: Vec<String>,
}

#[derive(Clone, Debug)]
enum ProgramPattern {
    Any,
    Name(String),
    Path(PathPattern),
}

impl Serialize for CommandRule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl CommandRule {
    /// Parses an entry. If it gives the program's path, `parse_path` turns that into a pattern.
    pub fn parse(
        text: &str,
        parse_path: impl FnOnce(&str) -> Result<PathPattern, String>,
    ) -> Result<Self, String> {
        let mut words = shlex::split(text).ok_or("its quotes do not match")?;
        if words.is_empty() {
            return Err("it is empty".into());
        }

        let first_word = words.remove(0);
        let program = if first_word == "*" {
            ProgramPattern::Any
        } else if first_word.contains('/') {
            ProgramPattern::Path(parse_path(&first_word)?)
        } else {
            ProgramPattern::Name(first_word)
        };

        // `git *` is how other tools spell what `git` means here.
        words.pop_if(|last| last == "*");
        for word in &words {
            if word.contains('*') || matches!(word.as_str(), "|" | "&&" | ";") {
                return Err(
                    "an entry is one program and its leading words, such as \"cargo test\"".into(),
                );
            }
        }

        Ok(Self {
            text: text.into(),
            file: None,
            program,
            words,
        })
    }

    /// The program's name, or the pattern of names, if the entry gives one.
    pub fn program_name(&self) -> Option<&str> {
        match &self.program {
            ProgramPattern::Name(name) => Some(name),
            ProgramPattern::Any | ProgramPattern::Path(_) => None,
        }
    }

    /// The program's path, or the pattern of paths, if the entry gives one.
    pub fn program_path(&self) -> Option<&Path> {
        match &self.program {
            ProgramPattern::Path(pattern) => Some(Path::new(pattern.as_str())),
            ProgramPattern::Any | ProgramPattern::Name(_) => None,
        }
    }

    /// Whether the entry allows every program, or a shell.
    pub fn starts_anything(&self) -> bool {
        match &self.program {
            ProgramPattern::Any => true,
            ProgramPattern::Name(name) => {
                program_profile(name).is_some_and(|profile| !profile.script_options.is_empty())
            }
            ProgramPattern::Path(_) => false,
        }
    }

    /// Whether this entry, as a denial, denies all that `other` would allow.
    pub fn shadows(&self, other: &Self) -> bool {
        self.program_name().is_some()
            && self.program_name() == other.program_name()
            && other.words.starts_with(&self.words)
    }

    /// Whether the entry names `program` by its path, and not by a name or a lone `*`.
    pub fn names_by_path(&self, program: &Path) -> bool {
        match &self.program {
            ProgramPattern::Path(pattern) => pattern.matches(&PathComponents::new(program)),
            ProgramPattern::Any | ProgramPattern::Name(_) => false,
        }
    }

    /// The number of words after the program.
    pub(super) fn word_count(&self) -> usize {
        self.words.len()
    }

    /// Whether the entry allows every program in `folder`, with any arguments.
    pub(super) fn allows_all_in(&self, folder: &Path) -> bool {
        if !self.words.is_empty() {
            return false;
        }
        match &self.program {
            ProgramPattern::Any => true,
            ProgramPattern::Name(_) => false,
            ProgramPattern::Path(pattern) => {
                pattern.matches(&PathComponents::new(&folder.join("any program")))
            }
        }
    }

    /// Whether the entry names the command's program for certain. A name matches only the program
    /// that `PATH` finds by it.
    pub(super) fn matches_program(&self, located: &LocatedCommand) -> bool {
        match &self.program {
            ProgramPattern::Any => true,
            ProgramPattern::Name(pattern) => located
                .name_on_path
                .as_deref()
                .is_some_and(|name| wildcard_matches(pattern, name)),
            ProgramPattern::Path(pattern) => matches_path(pattern, located.path.as_deref()),
        }
    }

    /// Whether the entry, as an allowance, matches the command.
    pub(super) fn allows(&self, located: &LocatedCommand) -> bool {
        if !self.matches_program(located) {
            return false;
        }
        let mut arguments = located.command.arguments.iter();
        self.words
            .iter()
            .all(|word| arguments.next().is_some_and(|argument| argument.is(word)))
    }

    /// Whether the entry, as a denial, could match the command.
    pub fn denies(&self, located: &LocatedCommand) -> bool {
        self.matches_any_spelling(located) && self.may_have_words(&located.command.arguments)
    }

    /// Whether `words`, in any order, name this command: its subcommands, or else its program.
    pub fn is_spelled_in(&self, words: &[String]) -> bool {
        let is_operand = |word: &&String| !word.starts_with('-');
        let mut operands = self.words.iter().filter(is_operand).peekable();
        if operands.peek().is_some() {
            return operands.all(|operand| {
                let parts = loose_words(operand, "");
                parts.iter().all(|part| words.contains(part))
            });
        }
        words.iter().any(|word| match &self.program {
            ProgramPattern::Any => true,
            ProgramPattern::Name(pattern) => matches_file_name(pattern, Path::new(word)),
            ProgramPattern::Path(_) => self.may_be_path_of(word),
        })
    }

    /// Whether the entry gives a path that could end in the same file name as `program`.
    pub(super) fn may_be_path_of(&self, program: &str) -> bool {
        let Some(last) = self.program_path().and_then(Path::file_name) else {
            return false;
        };
        let last = last.to_string_lossy();
        last.contains(['?', '[', '{', '}', '\\']) || matches_file_name(&last, Path::new(program))
    }

    /// Whether `arguments` could have the entry's words, whatever the program is.
    pub(super) fn may_have_words(&self, arguments: &[Argument]) -> bool {
        let (options, operands): (Vec<&String>, Vec<&String>) =
            self.words.iter().partition(|word| word.starts_with('-'));
        may_start_with_operands(arguments, &operands)
            && options
                .iter()
                .all(|option| may_have_option(arguments, option))
    }

    /// Whether the entry names the program as it is written, or the file that it links to.
    fn matches_any_spelling(&self, located: &LocatedCommand) -> bool {
        let real_path = located.real_path.as_deref();
        match &self.program {
            ProgramPattern::Any => true,
            ProgramPattern::Name(pattern) => {
                matches_file_name(pattern, Path::new(&located.command.program))
                    || real_path.is_some_and(|path| matches_file_name(pattern, path))
            }
            ProgramPattern::Path(pattern) => {
                matches_path(pattern, located.path.as_deref()) || matches_path(pattern, real_path)
            }
        }
    }
}

fn matches_path(pattern: &PathPattern, path: Option<&Path>) -> bool {
    path.is_some_and(|path| pattern.matches(&PathComponents::new(path)))
}

fn matches_file_name(pattern: &str, path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| wildcard_matches(pattern, &name.to_string_lossy()))
}

/// Whether `operands` could be the first operands among `arguments`, given that any option may
/// take the word after it as its value.
fn may_start_with_operands(arguments: &[Argument], operands: &[&String]) -> bool {
    let tracked = &operands[..operands.len().min(MAX_TRACKED_OPERANDS)];
    // Bit `n` is set if the arguments so far can be read so that `n` operands have matched.
    let mut progress: u128 = 1;
    let mut may_be_option_value = false;

    for argument in arguments {
        let is_option = argument.text.starts_with('-');
        let may_be_skipped = is_option || may_be_option_value;
        let mut next_progress = if may_be_skipped { progress } else { 0 };

        for (index, operand) in tracked.iter().enumerate() {
            if progress & (1 << index) == 0 {
                continue;
            }
            match argument.form {
                ArgumentForm::Literal => {
                    if argument.text == **operand {
                        next_progress |= 1 << (index + 1);
                    }
                }
                // Only the start of the word is known, and it could expand to several operands.
                ArgumentForm::Unknown => {
                    if operand.starts_with(&argument.text) {
                        return true;
                    }
                }
                ArgumentForm::Anything => return true,
            }
        }

        let all_have_matched = next_progress >> tracked.len() != 0;
        if all_have_matched {
            return true;
        }
        progress = next_progress;
        may_be_option_value = is_option && !argument.text.contains('=');
    }
    operands.is_empty()
}

/// Whether `option` could be among `arguments`, in any of its spellings.
fn may_have_option(arguments: &[Argument], option: &str) -> bool {
    let end_of_options = arguments
        .iter()
        .position(|argument| argument.is("--"))
        .unwrap_or(arguments.len());
    let arguments = &arguments[..end_of_options];

    for argument in arguments {
        if may_expand_to(argument, option) || spells_option(argument, option) {
            return true;
        }
    }
    if option.starts_with("--") {
        return false;
    }

    // The letters of `-rf` may come in any order, together or apart.
    let mut letters = option.chars().skip(1);
    letters.all(|letter| {
        arguments
            .iter()
            .any(|argument| has_short_option(argument, letter))
    })
}

fn may_expand_to(argument: &Argument, option: &str) -> bool {
    match argument.form {
        ArgumentForm::Literal => false,
        ArgumentForm::Unknown => option.starts_with(&argument.text),
        ArgumentForm::Anything => true,
    }
}

/// Whether `argument` is `option` or abbreviates it, with or without an `=value`.
fn spells_option(argument: &Argument, option: &str) -> bool {
    let name = argument.text.split('=').next().unwrap_or_default();
    let is_long_option = name.starts_with("--") && name != "--";
    name == option || (is_long_option && option.starts_with(name))
}

fn has_short_option(argument: &Argument, letter: char) -> bool {
    let text = &argument.text;
    text.starts_with('-') && !text.starts_with("--") && text.contains(letter)
}
