//! Reads git's config files: the user's own, and those of repositories, which no jail can write.
//!
//! Only the syntax layer of `gix-config` is used, on text that has been read with a bound. It
//! follows no include, reads no environment variable and runs nothing.
//!
//! These settings decide which files are protected, so a faulty line never hides the others.

use std::fmt;
use std::path::Path;

use gix_config::parse::{EventRef, Events};
use gix_config::value::normalize;
use ravenclaws_policy::pattern::matches_any;

use crate::plan::text_file::read_small_text;

/// The value of a key that has no `=`.
const IMPLICIT_VALUE: &str = "true";

/// One key of a config, and its value. It displays as config text, with its section's header.
pub struct GitSetting {
    /// In lower case.
    pub section: String,
    pub subsection: Option<String>,
    /// In lower case.
    pub key: String,
    /// With its quotes and escapes resolved, and with no white space at either end.
    pub value: String,
}

impl GitSetting {
    /// The full name, such as `remote.origin.url`.
    pub fn name(&self) -> String {
        match &self.subsection {
            Some(subsection) => format!("{}.{subsection}.{}", self.section, self.key),
            None => format!("{}.{}", self.section, self.key),
        }
    }

    pub fn is(&self, name: &str) -> bool {
        self.is_one_of(&[name])
    }

    /// Whether the full name matches one of `patterns`, in which `*` stands for any characters.
    pub fn is_one_of(&self, patterns: &[impl AsRef<str>]) -> bool {
        let name = self.name();
        matches_any(patterns, &name)
    }
}

impl fmt::Display for GitSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subsection {
            Some(subsection) => writeln!(f, "[{} {}]", self.section, quote(subsection))?,
            None => writeln!(f, "[{}]", self.section)?,
        }
        writeln!(f, "\t{} = {}", self.key, quote(&self.value))
    }
}

fn quote(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    format!("\"{escaped}\"")
}

fn unquote(raw: &[u8]) -> String {
    String::from_utf8_lossy(&normalize(raw)).into_owned()
}

/// The settings in the file at `path`, in order. A file that cannot be read has none.
pub fn read(path: &Path) -> Vec<GitSetting> {
    let text = read_small_text(path).replace("\r\n", "\n");
    let mut collector = SettingCollector::default();

    // The parser returns nothing at all for a text with a fault, so such a text is parsed again
    // line by line.
    match Events::from_str(&text) {
        Ok(events) => collector.add_events(&events),
        Err(_) => {
            for line in logical_lines(&text) {
                collector.add_line(line);
            }
        }
    }
    collector.settings
}

/// Splits `text` at each line ending that no backslash escapes.
fn logical_lines(text: &str) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    text.split(move |c| {
        let ends_line = c == '\n' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        ends_line
    })
}

/// Gathers settings, and remembers which section the next one belongs to.
#[derive(Default)]
struct SettingCollector {
    section: String,
    subsection: Option<String>,
    settings: Vec<GitSetting>,
}

impl SettingCollector {
    fn start_section(&mut self, name: &str, subsection: Option<&str>) {
        self.section = name.to_lowercase();
        self.subsection = subsection.map(|name| name.trim().to_owned());
    }

    fn add_setting(&mut self, key: &str, raw_value: &[u8]) {
        self.settings.push(GitSetting {
            section: self.section.clone(),
            subsection: self.subsection.clone(),
            key: key.to_lowercase(),
            value: unquote(raw_value).trim().to_owned(),
        });
    }

    fn add_events(&mut self, events: &Events) {
        let mut key = String::new();
        let mut raw_value = Vec::new();
        for event in events.iter() {
            match event {
                EventRef::SectionHeader {
                    name,
                    subsection_name,
                    ..
                } => {
                    let subsection = subsection_name.map(ToString::to_string);
                    self.start_section(&name.to_string(), subsection.as_deref());
                }
                EventRef::SectionValueName(name) => {
                    key = name.to_string();
                    raw_value = IMPLICIT_VALUE.into();
                }
                EventRef::KeyValueSeparator => raw_value.clear(),
                EventRef::ValueNotDone(part) => raw_value.extend_from_slice(part),
                EventRef::Value(part) | EventRef::ValueDone(part) => {
                    raw_value.extend_from_slice(part);
                    self.add_setting(&key, &raw_value);
                }
                EventRef::Comment { .. } | EventRef::Newline(_) | EventRef::Whitespace(_) => {}
            }
        }
    }

    fn add_line(&mut self, line: &str) {
        // Git takes a lone carriage return between settings for white space, but the parser
        // rejects it.
        let parsed = Events::from_str(line).or_else(|_| Events::from_str(&line.replace('\r', " ")));
        match parsed {
            Ok(events) => self.add_events(&events),
            Err(_) => self.add_faulty_line(line),
        }
    }

    /// Guesses what a faulty line means. Git refuses the file for now, but it will run what the
    /// line names once the user has corrected it.
    fn add_faulty_line(&mut self, line: &str) {
        let line = line.replace("\\\n", "");
        let mut rest = without_comment(&line).trim();

        if let Some(inside) = rest.strip_prefix('[') {
            let (header, after) = inside.split_once(']').unwrap_or((inside, ""));
            let header = unquote(header.as_bytes());
            match header.split_once([' ', '.']) {
                Some((name, subsection)) => self.start_section(name, Some(subsection)),
                None => self.start_section(&header, None),
            }
            rest = after;
        }

        let (key, raw_value) = rest.split_once('=').unwrap_or((rest, IMPLICIT_VALUE));
        let key = unquote(key.as_bytes());
        if !key.trim().is_empty() {
            self.add_setting(key.trim(), raw_value.as_bytes());
        }
    }
}

/// A faulty line up to its first comment sign outside quotes.
fn without_comment(line: &str) -> &str {
    let mut is_quoted = false;
    let mut chars = line.char_indices();
    while let Some((index, c)) = chars.next() {
        match c {
            '\\' => _ = chars.next(),
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => return &line[..index],
            _ => {}
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a case shows, the bytes of its config, and its settings as `name=value`.
    type Case = (&'static str, &'static [u8], &'static [&'static str]);

    #[rustfmt::skip]
    const ACCEPTED_BY_GIT: &[Case] = &[
        ("an empty file", b"", &[]),
        ("case", b"[CoRe]\nHooksPath = Hooks\n", &["core.hookspath=Hooks"]),
        ("no last line ending", b"[a]\nk=v", &["a.k=v"]),
        ("a key beside its header", b"[a] k = v\n[b][c]k=w\n", &["a.k=v", "c.k=w"]),
        ("a key before any header", b"k = v\n", &[".k=v"]),
        ("a repeated key", b"[a]\nk=1\n[b]\nk=2\n[a]\nk=3\n", &["a.k=1", "b.k=2", "a.k=3"]),
        ("comments", b"# x\n[a] ; y\nk = v # z\\\nl = w;z\n", &["a.k=v", "a.l=w"]),
        ("quotes", b"[a]\nk = \"x # y\"z \";\"\n", &["a.k=x # yz ;"]),
        ("white space at the ends", b"[a]\nk = \" x  y \"\n", &["a.k=x  y"]),
        ("an equals sign", b"[a]\nk = x=y\n", &["a.k=x=y"]),
        ("escapes", b"[a]\nk = 1\\n2\\t3\\\\4\\\"5\\b6\n", &["a.k=1\n2\t3\\4\"5\u{8}6"]),
        ("continuation", b"[a]\nk = x\\\n  y\\\nz\n", &["a.k=x  yz"]),
        ("continuation in quotes", b"[a]\nk = \"x\\\n#y\"\n", &["a.k=x#y"]),
        ("a last backslash", b"[a]\nk = x\\", &["a.k=x"]),
        ("a subsection", b"[A \"B.c ]#\"]\nk = v\n", &["a.B.c ]#.k=v"]),
        ("escapes in a subsection", b"[a \"\\\"\\\\\\t\"]\nk = v\n", &["a.\"\\t.k=v"]),
        ("a tab before a subsection", b"[a\t\"b\"]\nk = v\n", &["a.b.k=v"]),
        ("a dotted subsection", b"[A.B.c]\nk = v\n", &["a.B.c.k=v"]),
        ("both kinds of subsection", b"[a.b \"c\"]\nk = v\n", &["a.b.c.k=v"]),
        ("keys without values", b"[a]\nk\nl =\nm", &["a.k=true", "a.l=", "a.m=true"]),
        ("a byte order mark", b"\xef\xbb\xbf[a]\nk = v\n", &["a.k=v"]),
        ("CRLF", b"[a]\r\nk\r\nl = x\\\r\ny\r\n", &["a.k=true", "a.l=xy"]),
        ("lone carriage returns", b"[a]\r[b]\rk = v\n\rl = w\n", &["b.k=v", "b.l=w"]),
        ("not UTF-8", b"#\xff\n[a \"\xe9\"]\nk = \xe9\nl = v\n",
            &["a.\u{fffd}.k=\u{fffd}", "a.\u{fffd}.l=v"]),
        ("an include", b"[include]\npath = ~/$HOME\n", &["include.path=~/$HOME"]),
    ];

    #[rustfmt::skip]
    const FAULTY: &[Case] = &[
        ("an open quote", b"[a]\nk = 1\nl = \"2 #\nm = 3\n", &["a.k=1", "a.l=2 #", "a.m=3"]),
        ("an unknown escape", b"[a]\nk = x\\qy # z\nl = 2\n", &["a.k=xqy", "a.l=2"]),
        ("a bad key", b"[a]\nk_1 = 1\nl = 2\n", &["a.k_1=1", "a.l=2"]),
        ("a comment after a bare key", b"[a]\nk # z\n", &["a.k=true"]),
        ("an open header", b"[a]\nk = 1\n[b\nl = 2\n", &["a.k=1", "b.l=2"]),
        ("an unquoted subsection", b"[a]\nk = 1\n[b c] l = 2\n", &["a.k=1", "b.c.l=2"]),
        ("continuation before a fault", b"[a]\nk = x\\\ny\nl = z\\\\\n=\n", &["a.k=xy", "a.l=z\\"]),
    ];

    fn settings_in(config: &[u8]) -> Vec<GitSetting> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), config).unwrap();
        read(file.path())
    }

    fn assert_settings(what: &str, config: &[u8], expected: &[&str]) {
        let found: Vec<String> = settings_in(config)
            .iter()
            .map(|setting| format!("{}={}", setting.name(), setting.value))
            .collect();
        assert_eq!(found, expected, "{what}");
    }

    #[test]
    fn reads_every_form_that_git_accepts() {
        for (what, config, expected) in ACCEPTED_BY_GIT {
            assert_settings(what, config, expected);
        }
    }

    #[test]
    fn keeps_the_settings_around_a_fault() {
        for (what, config, expected) in FAULTY {
            assert_settings(what, config, expected);
        }
    }

    #[test]
    fn a_later_fault_changes_no_earlier_setting() {
        for (what, config, expected) in ACCEPTED_BY_GIT {
            assert_settings(what, &[config, &b"\n\n["[..]].concat(), expected);
        }
    }
}
