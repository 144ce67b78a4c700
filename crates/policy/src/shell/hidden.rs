//! Says what a script could run beyond the commands that the analysis has listed.
//!
//! Where any command may run, an objection refuses a script only if it could hide a command that the
//! user has denied. So each objection says how much it hides, and this module follows the constructs
//! that an exact allowlist simply refuses.

use super::argument::{Argument, ArgumentForm};
use super::builtins::CommandLookup;
use super::syntax::{Word, WordPart};
use super::walk::{FIX_USE_LITERALS, Walker};
use crate::profiles::SHELL;

/// Stands for the folder of a program such as `"$TMPDIR/a"`.
const UNKNOWN_FOLDER: &str = "${...}";
/// What a program's path or a subcommand may hold besides letters and digits.
const WORD_PUNCTUATION: &str = "-_./+";

/// The commands that a construct could run, and that the analysis has not listed.
#[derive(Clone, Debug, PartialEq)]
pub enum Hidden {
    /// None, except as any script or build could.
    Nothing,
    /// One that is spelt out in this text, or elsewhere in the script.
    Spelled(String),
    /// A listed command whose program has this file name, in a folder that is not known.
    Folder(String),
    /// Any one program, with these arguments.
    Program(Vec<Argument>),
    Anything,
}

impl Hidden {
    /// What a program could start that takes a command from among `words`.
    pub(super) fn among(words: &[Argument]) -> Self {
        let mut text = String::new();
        for word in words {
            // The program may hand the word to a shell, which would expand it.
            if word.form != ArgumentForm::Literal || word.text.contains(['$', '`']) {
                return Self::Anything;
            }
            text.push_str(&word.text);
            text.push(' ');
        }
        Self::Spelled(text)
    }
}

/// The words that `text` could give to a program, read without regard to the shell's grammar.
/// `also_in_words` has further characters that do not end a word.
pub fn loose_words(text: &str, also_in_words: &str) -> Vec<String> {
    let is_in_word =
        |c: char| c.is_alphanumeric() || WORD_PUNCTUATION.contains(c) || also_in_words.contains(c);
    // A quote may end a word, as in `system("ls")`, or stand inside one, as in `l's'`.
    let unquoted = text.replace(['\'', '"', '\\'], "");
    let mut words: Vec<String> = [text, &unquoted]
        .into_iter()
        .flat_map(|text| text.split(|c| !is_in_word(c)))
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect();
    words.sort();
    words.dedup();
    words
}

impl Walker<'_> {
    /// Visits a command whose name is not literal.
    pub(super) fn visit_unknown_program(&mut self, name: &Argument, arguments: &[Argument]) {
        const REASON: &str = "a program's name is not literal";
        if !self.allows_any {
            self.object(REASON, FIX_USE_LITERALS);
            return;
        }

        let assumed = name.assumed_plain.iter().filter(|variable| variable.splits);
        let assumed = assumed.map(|variable| variable.name.clone());
        self.variables.in_program_names.extend(assumed);
        if name.form == ArgumentForm::Anything {
            self.object(REASON, "put it in double quotes, or write it out");
        }

        if let Some(file_name) = &name.file_name {
            self.object_hiding(Hidden::Folder(file_name.clone()), REASON, FIX_USE_LITERALS);
            let program = Argument::literal(format!("{UNKNOWN_FOLDER}/{file_name}"));
            self.visit_program(&program, arguments);
        } else {
            self.object_hiding(Hidden::Program(arguments.into()), REASON, FIX_USE_LITERALS);
            // It may be a shell or a wrapper, whose arguments are a command.
            self.object_hiding(Hidden::among(arguments), REASON, FIX_USE_LITERALS);
            // It may be `cd`.
            self.cwd = None;
        }
    }

    /// Visits a builtin that runs text as code, or changes what a name runs.
    pub(super) fn visit_refused_builtin(&mut self, name: &str, arguments: &[Argument]) {
        let reason = format!("`{name}` runs text as code, or changes what a name runs");
        if !self.allows_any {
            self.object(reason, FIX_USE_LITERALS);
            return;
        }

        let literals: Option<Vec<&str>> = arguments.iter().map(Argument::as_literal).collect();
        let hidden = match (name, literals) {
            ("eval", Some(words)) => {
                let words = words.strip_prefix(&["--"]).unwrap_or(&words);
                self.visit_command_string(&Argument::literal(words.join(" ")), name);
                Hidden::Nothing
            }
            ("let", Some(words)) => {
                let parts = vec![WordPart::quoted(words.join(","))];
                self.visit_arithmetic(&Word { parts });
                Hidden::Nothing
            }
            ("coproc", _) => {
                self.nested(|walker| walker.visit_command(arguments, CommandLookup::Shell));
                Hidden::among(arguments)
            }
            ("hash", Some(words)) if !words.iter().any(|word| word.contains('/')) => {
                Hidden::among(arguments)
            }
            _ if SHELL.builtins.redefining.iter().any(|it| it == name) => Hidden::Anything,
            _ => Hidden::among(arguments),
        };
        if name == "eval" {
            self.cwd = None;
        }
        self.object_hiding(hidden, reason, FIX_USE_LITERALS);
    }

    /// Visits the value of a variable such as `EDITOR`, which is more than a plain command.
    pub(super) fn visit_program_script(&mut self, value: &Argument, given_to: &str) {
        let reason = format!("`{given_to}` names a program, and is not a plain command");
        match value.as_literal() {
            Some(text) if self.allows_any => {
                self.object_hiding(Hidden::Nothing, reason, FIX_USE_LITERALS);
                // This is how git gives such a command its arguments.
                self.visit_command_string(&Argument::literal(format!("{text} \"$@\"")), given_to);
            }
            _ => self.object(reason, FIX_USE_LITERALS),
        }
    }
}
