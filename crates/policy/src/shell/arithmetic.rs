//! Checks arithmetic, and works out which words can only be numbers.
//!
//! Bash evaluates a variable in arithmetic as an expression, and a subscript in that expression may
//! hold `$(...)`. So arithmetic may use only variables that never hold anything but a number. This
//! module records the variables that are used, and `variables` checks them at the end of the script.

use super::argument::{Argument, ExpansionValue};
use super::syntax::{Node, SimpleCommand, Word, WordPart, is_name, is_name_char};
use super::walk::Walker;
use crate::pattern::wildcard_matches;
use crate::profiles::SHELL;

pub(super) const FIX_AVOID_ARITHMETIC: &str = "compare with `[ ... ]`, or compute with `expr`";

/// What a numeric word may hold besides digits, as in `-1`, `{1..9}` and `{1,2}`.
const NUMBER_PUNCTUATION: &str = "-{}.,";
/// The options with which `grep -c` still prints only a number.
const GREP_COUNT_FLAGS: &str = "cEFPaivwxs";

impl Walker<'_> {
    pub(super) fn visit_arithmetic(&mut self, expression: &Word) {
        self.visit_word(expression);

        let mut evaluated = Vec::new();
        let text = self.expression_text(expression, &mut evaluated);
        if text.contains(['$', '`', '\'', '\\']) {
            self.object(
                "arithmetic on text that is not known to be a number can run commands",
                FIX_AVOID_ARITHMETIC,
            );
            return;
        }

        let text = text.replace('"', "");
        for token in text.split(|c| !is_name_char(c)) {
            if !is_name(token) {
                continue;
            }
            if !SHELL.variables.numbers.iter().any(|name| name == token) {
                // The expression may assign to the variable.
                self.check_special_variable(token, &Argument::unknown());
            }
            evaluated.push(token.into());
        }
        self.variables.used_in_arithmetic.append(&mut evaluated);
    }

    /// The text of `expression`, with `0` for each expansion that gives a number and `$` for any
    /// other. The variables that are expanded are added to `sources`.
    fn expression_text(&self, expression: &Word, sources: &mut Vec<String>) -> String {
        let mut text = String::new();
        for part in &expression.parts {
            if let Some(literal) = part.as_text() {
                text.push_str(literal);
                continue;
            }

            let is_number = self.is_numeric_part(part, sources);
            // After a letter, a number would complete a name that is not checked.
            let continues_name = text.ends_with(|c: char| is_name_char(c) && !c.is_ascii_digit());
            if is_number && !continues_name {
                text.push('0');
            } else {
                text.push('$');
            }
        }
        text
    }

    /// Whether `word` is a number whenever the variables that this adds to `sources` are numbers.
    pub(super) fn is_numeric_word(&self, word: &Word, sources: &mut Vec<String>) -> bool {
        // There is no early return, because the sources of every part are needed.
        let mut is_numeric = true;
        for part in &word.parts {
            if !self.is_numeric_part(part, sources) {
                is_numeric = false;
            }
        }
        is_numeric
    }

    fn is_numeric_part(&self, part: &WordPart, sources: &mut Vec<String>) -> bool {
        match part {
            WordPart::Text { text, .. } => text
                .chars()
                .all(|c| c.is_ascii_digit() || NUMBER_PUNCTUATION.contains(c)),
            WordPart::Arithmetic(_) => true,
            WordPart::Parameter { parameter, .. } if parameter.is_length => true,
            WordPart::Parameter { parameter, .. } => {
                sources.push(parameter.name.clone());
                match &parameter.operand {
                    Some(operand) => self.is_numeric_word(operand, sources),
                    None => true,
                }
            }
            WordPart::CommandSubstitution { script, .. } => {
                self.output_comes_from(script, &SHELL.prints_numbers)
                    || (self.allows_any && self.prints_count(script))
            }
            WordPart::ProcessSubstitution(_) | WordPart::Opaque | WordPart::Uncheckable(_) => false,
        }
    }

    /// Whether `script` prints only what `grep -c` counts in one file, or in its input. With several
    /// files, grep prints their names too.
    fn prints_count(&self, script: &[Node]) -> bool {
        let [only] = script else {
            return false;
        };
        let Some([program, option, operands @ ..]) = printing_command(only).map(|it| &it.words[..])
        else {
            return false;
        };
        let counts = option
            .as_unquoted()
            .and_then(|word| word.strip_prefix('-'))
            .is_some_and(|letters| {
                letters.contains('c') && letters.chars().all(|c| GREP_COUNT_FLAGS.contains(c))
            });
        let is_one_operand = |word: &Word| {
            let argument = Argument::from_word(word, |_| ExpansionValue::Unknown);
            argument.as_literal().is_some_and(|it| !it.starts_with('-'))
        };
        program.as_unquoted() == Some("grep")
            && !self.functions.contains("grep")
            && counts
            && operands.len() <= 2
            && operands.iter().all(is_one_operand)
    }

    /// Whether all that `script` prints comes from one command that matches one of `patterns`.
    pub(super) fn output_comes_from(&self, script: &[Node], patterns: &[String]) -> bool {
        let [only] = script else {
            return false;
        };
        let Some(command) = printing_command(only) else {
            return false;
        };

        let words: Vec<String> = command
            .words
            .iter()
            .map(|word| word.without_quotes().unwrap_or_else(|| "$".into()))
            .collect();
        let Some(name) = words.first() else {
            return false;
        };
        !self.functions.contains(name)
            && patterns
                .iter()
                .any(|pattern| command_matches(pattern, &words))
    }
}

/// The one simple command whose output is the output of `node`, if there is one.
fn printing_command(node: &Node) -> Option<&SimpleCommand> {
    match node {
        Node::Simple(command) => Some(command),
        Node::Subshell(nodes) => {
            // A pipeline is a subshell of subshells, and prints what its last command prints.
            let is_pipeline = nodes.iter().all(|node| matches!(node, Node::Subshell(_)));
            if nodes.len() == 1 || is_pipeline {
                printing_command(nodes.last()?)
            } else {
                None
            }
        }
        _ => None,
    }
}

/// Whether `words` match `pattern`. An option that the pattern does not spell out could change what
/// is printed, so it does not match a wildcard.
fn command_matches(pattern: &str, words: &[String]) -> bool {
    if !wildcard_matches(pattern, &words.join(" ")) {
        return false;
    }
    let mut options = words.iter().filter(|word| word.starts_with('-'));
    options.all(|option| pattern.split(' ').any(|listed| listed == option))
}
