//! Questions to a person at the terminal, and the diffs that they are about.

use std::io::{self, IsTerminal, Write};

use console::Style;
use ravenclaws_protocol::text::printable;

pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub fn ask(question: &str) -> io::Result<String> {
    write!(io::stderr(), "{} ", printable(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().into())
}

pub fn agrees(question: &str) -> io::Result<bool> {
    Ok(matches!(
        ask(&format!("{question} [y/N]"))?.to_lowercase().as_str(),
        "y" | "yes"
    ))
}

pub fn show_diff(diff: &str) {
    for line in printable(&diff.replace("\r\n", "\n")).lines() {
        let style = match line.as_bytes() {
            [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => Style::new().bold(),
            [b'+', ..] => Style::new().green(),
            [b'-', ..] => Style::new().red(),
            [b'@', ..] => Style::new().cyan(),
            _ => Style::new(),
        };
        let _ = writeln!(io::stdout(), "{}", style.apply_to(line));
    }
}
