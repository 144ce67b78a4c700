//! Which programs a shell command may start, and with which leading words.

use std::path::{Path, PathBuf};

use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision};
use serde::{Serialize, Serializer};

use super::pattern::{Components, PathPattern, wildcard};
use super::profiles::program_profile;
use super::shell::{Argument, Command, Form, Kind};

/// A command, and what looking for its program found.
#[derive(Debug)]
pub struct Located {
    pub command: Command,
    /// The name by which `PATH` finds this same program, if it does.
    pub name: Option<String>,
    /// The program's path, in a folder whose links are followed. It need not exist yet.
    pub path: Option<PathBuf>,
    /// The file at the end of that path's own links.
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum Program {
    Any,
    Name(String),
    Path(PathPattern),
}

/// An entry of `allowed_shell_commands` or `denied_shell_commands`.
#[derive(Clone, Debug)]
pub struct CommandRule {
    pub text: String,
    program: Program,
    words: Vec<String>,
}

impl Serialize for CommandRule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl CommandRule {
    /// `place` turns a program's path into a pattern.
    pub fn parse(
        text: &str,
        place: impl FnOnce(&str) -> Result<PathPattern, String>,
    ) -> Result<Self, String> {
        let mut words = shlex::split(text).ok_or("its quotes do not match")?;
        let program = match words.first().ok_or("it is empty")?.as_str() {
            "*" => Program::Any,
            path if path.contains('/') => Program::Path(place(path)?),
            name => Program::Name(name.into()),
        };
        words.remove(0);
        // `git *` is how other tools spell what `git` means here.
        words.pop_if(|last| last == "*");
        if words
            .iter()
            .any(|word| word.contains('*') || matches!(word.as_str(), "|" | "&&" | ";"))
        {
            return Err(
                "an entry is one program and its leading words, such as \"cargo test\"".into(),
            );
        }
        Ok(Self {
            text: text.into(),
            program,
            words,
        })
    }

    pub fn name(&self) -> Option<&str> {
        if let Program::Name(name) = &self.program {
            Some(name)
        } else {
            None
        }
    }

    /// Whether it allows every program, or a shell.
    pub fn starts_anything(&self) -> bool {
        matches!(self.program, Program::Any)
            || self
                .name()
                .and_then(program_profile)
                .is_some_and(|profile| !profile.script_options.is_empty())
    }

    /// Whether this entry, as a denial, leaves nothing of `other`.
    pub fn swallows(&self, other: &Self) -> bool {
        self.name().is_some() && self.name() == other.name() && other.words.starts_with(&self.words)
    }

    /// Whether this entry names the program by its path.
    pub fn spells_out(&self, program: &Path) -> bool {
        matches!(&self.program, Program::Path(pattern) if pattern.matches(&Components::of(program)))
    }

    /// The path, or the pattern of paths, that it names.
    pub fn path(&self) -> Option<&Path> {
        if let Program::Path(pattern) = &self.program {
            Some(Path::new(pattern.as_str()))
        } else {
            None
        }
    }

    fn names_path(&self, path: Option<&PathBuf>) -> bool {
        match &self.program {
            Program::Any => true,
            Program::Name(_) => false,
            Program::Path(pattern) => {
                path.is_some_and(|path| pattern.matches(&Components::of(path)))
            }
        }
    }

    fn allows_program(&self, located: &Located) -> bool {
        self.names_path(located.path.as_ref())
            || self
                .name()
                .zip(located.name.as_deref())
                .is_some_and(|(rule, name)| wildcard(rule, name))
    }

    fn allows(&self, located: &Located) -> bool {
        let mut arguments = located.command.arguments.iter();
        self.allows_program(located)
            && self
                .words
                .iter()
                .all(|word| arguments.next().is_some_and(|given| given.is(word)))
    }

    /// A denial holds under any spelling of the program, any order of options, and any word that is not yet known.
    fn denies(&self, located: &Located) -> bool {
        let Located {
            command,
            path,
            file,
            ..
        } = located;
        let spellings = [Some(Path::new(&command.program)), file.as_deref()];
        let named = spellings.iter().flatten().any(|path| {
            self.name()
                .zip(path.file_name())
                .is_some_and(|(rule, name)| wildcard(rule, &name.to_string_lossy()))
        });
        let (options, words): (Vec<&String>, Vec<&String>) =
            self.words.iter().partition(|word| word.starts_with('-'));
        (named || self.names_path(path.as_ref()) || self.names_path(file.as_ref()))
            && may_lead(&words, &command.arguments)
            && options
                .iter()
                .all(|option| may_have_option(option, &command.arguments))
    }
}

/// Whether `words` could be the first operands, given that any option may take the word after it.
fn may_lead(words: &[&String], arguments: &[Argument]) -> bool {
    // Bit n: n words have matched.
    let (mut matched, mut after_option) = (1_u128, false);
    for argument in arguments {
        let is_option = argument.text.starts_with('-');
        let mut next = if is_option || after_option {
            matched
        } else {
            0
        };
        for (index, word) in words
            .iter()
            .enumerate()
            .take(127)
            .filter(|(index, _)| matched >> index & 1 == 1)
        {
            match argument.form {
                Form::Literal => next |= u128::from(argument.text == **word) << (index + 1),
                Form::Unknown if !word.starts_with(&argument.text) => {}
                _ => return true,
            }
        }
        if next >> words.len().min(127) != 0 {
            return true;
        }
        (matched, after_option) = (next, is_option && !argument.text.contains('='));
    }
    words.is_empty()
}

fn may_have_option(option: &str, arguments: &[Argument]) -> bool {
    let arguments = || arguments.iter().take_while(|argument| !argument.is("--"));
    let unknown = |argument: &Argument| match argument.form {
        Form::Literal => false,
        Form::Unknown => option.starts_with(&argument.text),
        Form::Anything => true,
    };
    let long = |argument: &Argument| {
        let name = argument.text.split('=').next().unwrap_or_default();
        name == option || (name.len() > 2 && name.starts_with("--") && option.starts_with(name))
    };
    let short = |letter: char| {
        arguments().any(|given| {
            given.text.starts_with('-')
                && !given.text.starts_with("--")
                && given.text.contains(letter)
        })
    };
    arguments().any(|argument| unknown(argument) || long(argument))
        || (!option.starts_with("--") && option.chars().skip(1).all(short))
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CommandRules {
    pub allowed: Vec<CommandRule>,
    pub denied: Vec<CommandRule>,
}

impl CommandRules {
    pub fn check(&self, located: &Located) -> Result<(), Decision> {
        let command = &located.command;
        if let Some(rule) = self.denied.iter().find(|rule| rule.denies(located)) {
            let is_literal = command
                .arguments
                .iter()
                .take(rule.words.len())
                .all(|argument| argument.form == Form::Literal);
            let (reason, fix) = if is_literal {
                (
                    format!("`{}` is a denied command", rule.text),
                    format!(
                        "remove {} from [security] denied_shell_commands",
                        quoted(&rule.text)
                    ),
                )
            } else {
                (
                    format!(
                        "a word that is not literal could make this the denied command `{}`",
                        rule.text
                    ),
                    "write that word out".into(),
                )
            };
            return Err(Decision::deny(Check::DeniedShellCommands, reason, fix));
        }
        let is_named = |rule: &CommandRule| !rule.words.is_empty() && rule.allows(located);
        let hidden = self.denied.iter().find(|rule| {
            command.may_be_alias && !rule.words.is_empty() && rule.allows_program(located)
        });
        if let Some((rule, word)) = hidden
            .filter(|_| !self.allowed.iter().any(is_named))
            .zip(command.arguments.first())
        {
            let entry = format!("{} {}", command.program, word.text);
            let fix = format!(
                "use the subcommand's own name, or add {} to [security] allowed_shell_commands",
                quoted(&entry)
            );
            return Err(Decision::deny(
                Check::DeniedShellCommands,
                format!(
                    "`{entry}` could be an alias of the denied command `{}`",
                    rule.text
                ),
                fix,
            ));
        }
        // With no entry at all the shell is off, builtins too.
        let is_free = command.kind == Kind::Harmless && !self.allowed.is_empty();
        if is_free || self.allowed.iter().any(|rule| rule.allows(located)) {
            return Ok(());
        }
        // Suggest an entry as narrow as the program's other entries are.
        let others = self
            .allowed
            .iter()
            .filter(|rule| rule.allows_program(located));
        let narrow = others.map(|rule| rule.words.len()).min().unwrap_or(0);
        let words = command
            .arguments
            .iter()
            .take(narrow)
            .map_while(Argument::as_literal);
        let entry = std::iter::once(located.name.as_deref().unwrap_or(&command.program))
            .chain(words)
            .collect::<Vec<_>>()
            .join(" ");
        Err(Decision::deny(
            Check::AllowedShellCommands,
            format!("`{entry}` is not an allowed command"),
            format!(
                "add {} to [security] allowed_shell_commands",
                quoted(&entry)
            ),
        ))
    }

    /// Whether any program in `folder` may run, so that having it on `PATH` widens nothing.
    pub fn allow_all_in(&self, folder: &Path) -> bool {
        self.allowed
            .iter()
            .any(|rule| rule.words.is_empty() && rule.names_path(Some(&folder.join("any program"))))
    }
}
