//! Reads `~/.netrc`, in which git, pip, uv and Go look for logins.

use url::Url;

use crate::egress::Authorization;

pub const NETRC_NAME: &str = "~/.netrc";

#[derive(Default)]
pub struct Netrc {
    machines: Vec<Machine>,
}

#[derive(Default)]
struct Machine {
    /// Empty for the `default` entry, which is never used: it would go to any host.
    name: String,
    login: String,
    password: String,
}

impl Netrc {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines();
        let mut words = lines
            .filter(|line| !line.trim_start().starts_with('#'))
            .flat_map(words_of);

        let mut machines: Vec<Machine> = Vec::new();
        while let Some(word) = words.next() {
            if word == "machine" || word == "default" {
                machines.push(Machine::default());
            }
            let Some(machine) = machines.last_mut() else {
                continue;
            };
            match word.as_str() {
                "machine" => machine.name = words.next().unwrap_or_default(),
                "login" => machine.login = words.next().unwrap_or_default(),
                "password" => machine.password = words.next().unwrap_or_default(),
                _ => {}
            }
        }
        Self { machines }
    }

    /// The login for the host of `url`.
    pub fn login_for(&self, url: &Url) -> Option<Authorization> {
        let host = url.host_str()?;
        let mut machines = self.machines.iter();
        let machine = machines.find(|machine| machine.name.eq_ignore_ascii_case(host))?;
        Some(Authorization::basic(&machine.login, &machine.password))
    }
}

/// Only a word that begins with a double quote is quoted.
fn words_of(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut rest = line.trim_start();
    while !rest.is_empty() {
        let (word, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        words.push(word.to_owned());
        rest = after.trim_start();
    }
    words
}
