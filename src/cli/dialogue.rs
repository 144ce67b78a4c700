//! Questions to a person at the terminal, and the diffs that they are about.

use std::io::{self, IsTerminal, Write};

use console::Style;
use ravenclaws_protocol::text::printable;

/// Whether a person can both see a question and answer it.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks on stderr, and returns the line that is typed, trimmed.
pub fn ask(question: &str) -> io::Result<String> {
    write!(io::stderr(), "{} ", printable(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().into())
}

/// Asks a question of yes or no. Anything but a yes is a no.
pub fn confirm(question: &str) -> io::Result<bool> {
    let answer = ask(&format!("{question} [y/N]"))?.to_lowercase();
    Ok(answer == "y" || answer == "yes")
}

/// Prints a unified diff, in colour if stdout is a terminal.
pub fn show_diff(diff: &str) {
    let _ = write_diff(&mut io::stdout(), diff);
}

/// Like [`show_diff`], where `out` leads to stdout.
pub fn write_diff(out: &mut dyn Write, diff: &str) -> io::Result<()> {
    for line in printable(&diff.replace("\r\n", "\n")).lines() {
        writeln!(out, "{}", style_of(line).apply_to(line))?;
    }
    Ok(())
}

fn style_of(diff_line: &str) -> Style {
    if diff_line.starts_with("+++ ") || diff_line.starts_with("--- ") {
        return Style::new().bold();
    }
    match diff_line.chars().next() {
        Some('+') => Style::new().green(),
        Some('-') => Style::new().red(),
        Some('@') => Style::new().cyan(),
        _ => Style::new(),
    }
}
