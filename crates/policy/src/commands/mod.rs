//! Which programs a shell command may start, and with which leading words.
//!
//! A denial beats every allowance. An allowance must match for certain, while a denial holds
//! whenever it could match.

mod hidden;
mod rule;

use std::path::{Path, PathBuf};

use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision};
pub use rule::CommandRule;
use serde::Serialize;

use crate::Unlisted;
use crate::shell::{ArgumentForm, CommandKind, Invocation};

/// A command, and what the search for its program found.
#[derive(Debug)]
pub struct LocatedCommand {
    pub command: Invocation,
    /// The name by which `PATH` finds this same program, if it does.
    pub name_on_path: Option<String>,
    /// The program's path, with the links in its folder's path followed. It need not exist yet.
    pub path: Option<PathBuf>,
    /// The file that `path` leads to, if the program's own links are followed too.
    pub real_path: Option<PathBuf>,
}

/// `allowed_shell_commands` and `denied_shell_commands`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CommandRules {
    pub allowed: Vec<CommandRule>,
    pub denied: Vec<CommandRule>,
    /// Whether whatever is not denied may run, however it is written. It is never so without the jail.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allows_any: bool,
    /// Where that is so, the allowed entries that push or publish with no question. They need trust.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sending: Vec<CommandRule>,
}

impl CommandRules {
    /// Checks one simple command. The error is its denial.
    pub fn check(&self, located: &LocatedCommand) -> Result<(), Decision> {
        self.check_denylist(located)?;
        self.check_aliases(located)?;
        self.check_allowlist(located)
    }

    /// Whether any program in `folder` may run, so that having the folder on `PATH` widens nothing.
    pub fn allows_all_in(&self, folder: &Path) -> bool {
        self.allows_any || self.allowed.iter().any(|rule| rule.allows_all_in(folder))
    }

    /// Whether the shell is off.
    pub fn allows_none(&self) -> bool {
        !self.allows_any && self.allowed.is_empty()
    }

    /// Whether an entry allows the command by naming its subcommand, and not just its program.
    fn allows_by_subcommand(&self, located: &LocatedCommand) -> bool {
        self.allowed
            .iter()
            .any(|rule| rule.word_count() > 0 && rule.allows(located))
    }

    /// Whether the user has listed this command, which could push or publish, to spare its question.
    pub fn allows_sending(&self, located: &LocatedCommand) -> bool {
        if self.allows_any {
            return self.sending.iter().any(|rule| rule.allows(located));
        }
        self.allows_by_subcommand(located)
    }

    /// What the allowlist lacks for a command. A relative path means another program in each folder.
    pub(crate) fn unlisted(&self, located: &LocatedCommand) -> Unlisted {
        let program = match (&located.name_on_path, &located.path) {
            (None, Some(path)) => &path.display().to_string(),
            (name, _) => name.as_ref().unwrap_or(&located.command.program),
        };
        Unlisted::Command(self.entry_for(program, located))
    }

    fn check_denylist(&self, located: &LocatedCommand) -> Result<(), Decision> {
        let Some(rule) = self.denied.iter().find(|rule| rule.denies(located)) else {
            return Ok(());
        };

        let mut leading_arguments = located.command.arguments.iter().take(rule.word_count());
        if leading_arguments.all(|argument| argument.form == ArgumentForm::Literal) {
            let reason = format!("`{}` is a denied command", rule.text);
            let mut fix = format!(
                "remove {} from [security] denied_shell_commands",
                quoted(&rule.text)
            );
            if let Some(file) = &rule.file {
                fix += &format!(" in {}", file.display());
            }
            return Err(Decision::deny(Check::DeniedShellCommands, reason, fix));
        }

        let reason = format!(
            "a word that is not literal could make this the denied command `{}`",
            rule.text
        );
        let fix = "write that word out";
        Err(Decision::deny(Check::DeniedShellCommands, reason, fix))
    }

    /// Denies an unknown subcommand that could be an alias of a denied one, unless the allowlist
    /// names that subcommand.
    fn check_aliases(&self, located: &LocatedCommand) -> Result<(), Decision> {
        let command = &located.command;
        if !command.may_be_alias {
            return Ok(());
        }

        let denied_subcommand = self
            .denied
            .iter()
            .find(|rule| rule.word_count() > 0 && rule.matches_program(located));
        let Some(rule) = denied_subcommand else {
            return Ok(());
        };
        if self.allows_by_subcommand(located) {
            return Ok(());
        }
        let Some(subcommand) = command.arguments.first() else {
            return Ok(());
        };

        let entry = format!("{} {}", command.program, subcommand.text);
        let reason = format!(
            "`{entry}` could be an alias of the denied command `{}`",
            rule.text
        );
        let fix = format!(
            "use the subcommand's own name, or add {} to [security] allowed_shell_commands",
            quoted(&entry)
        );
        Err(Decision::deny(Check::DeniedShellCommands, reason, fix))
    }

    fn check_allowlist(&self, located: &LocatedCommand) -> Result<(), Decision> {
        if self.allows_any {
            return Ok(());
        }
        // An empty allowlist turns the shell off, with its harmless builtins.
        if located.command.kind == CommandKind::HarmlessBuiltin && !self.allowed.is_empty() {
            return Ok(());
        }
        if self.allowed.iter().any(|rule| rule.allows(located)) {
            return Ok(());
        }

        let entry = self.suggest_entry(located);
        let reason = format!("`{entry}` is not an allowed command");
        let fix = format!(
            "add {} to [security] allowed_shell_commands",
            quoted(&entry)
        );
        Err(Decision::deny(Check::AllowedShellCommands, reason, fix))
    }

    /// An allowlist entry for the command, as narrow as the program's other entries are.
    fn suggest_entry(&self, located: &LocatedCommand) -> String {
        let program = located.name_on_path.as_ref();
        self.entry_for(program.unwrap_or(&located.command.program), located)
    }

    fn entry_for(&self, program: &str, located: &LocatedCommand) -> String {
        let word_count = self
            .allowed
            .iter()
            .filter(|rule| rule.matches_program(located))
            .map(CommandRule::word_count)
            .min()
            .unwrap_or(0);

        let mut entry = entry_word(program);
        for argument in located.command.arguments.iter().take(word_count) {
            let Some(word) = argument.as_literal() else {
                break;
            };
            entry.push(' ');
            entry.push_str(&entry_word(word));
        }
        entry
    }
}

/// `word` as an entry must spell it, since an entry is split as a shell would split it.
pub fn entry_word(word: &str) -> String {
    let needs_quotes = word.contains(|c: char| c.is_whitespace() || "'\"\\#".contains(c));
    if !needs_quotes {
        return word.into();
    }
    shlex::try_quote(word).unwrap_or_default().into()
}
