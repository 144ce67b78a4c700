//! What each known program's arguments mean, from `policies/programs/`.
//!
//! A profile allows nothing. It says how to check a program that the policy allows.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::parse_embedded;

const FILES: [&str; 4] = [
    include_str!("../../../../policies/programs/core.toml"),
    include_str!("../../../../policies/programs/wrappers.toml"),
    include_str!("../../../../policies/programs/git.toml"),
    include_str!("../../../../policies/programs/builders.toml"),
];

static PROFILES: LazyLock<Vec<ProgramProfile>> = LazyLock::new(|| {
    FILES
        .iter()
        .flat_map(|file| parse_embedded::<ProgramFile>(file).program)
        .collect()
});

static PROFILES_BY_NAME: LazyLock<HashMap<&str, &ProgramProfile>> = LazyLock::new(|| {
    let mut by_name = HashMap::new();
    for profile in PROFILES.iter() {
        for name in &profile.names {
            by_name.insert(name.as_str(), profile);
        }
    }
    by_name
});

/// The profile of a program, or of a subcommand that is named like `git rebase`.
pub fn program_profile(name: &str) -> Option<&'static ProgramProfile> {
    PROFILES_BY_NAME.get(name).copied()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProgramFile {
    program: Vec<ProgramProfile>,
    #[serde(rename = "tests")]
    _tests: IgnoredAny,
}

/// How much of the policy's grants a program's jail holds.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Read,
    Write,
    /// The program may also execute whatever it can read.
    Build,
}

/// What a program does with its operands.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OperandUse {
    #[default]
    Other,
    /// They are files whose names, sizes and modes it looks at, and that it does not open.
    Name,
    /// They are files that it reads.
    Read,
    /// They are files that it writes.
    Write,
    /// It writes the last one, and reads the others.
    Copy,
    /// They are shell code.
    Script,
}

/// How to check one program or subcommand.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProgramProfile {
    /// Programs, or subcommands such as `git rebase`.
    pub names: Vec<String>,
    pub reach: Option<Reach>,
    /// What else the program executes: names on `PATH`, or paths from its own folder.
    pub starts: Vec<String>,
    /// The program starts others in ways that cannot be checked.
    pub refused: bool,

    pub operands: OperandUse,
    /// How many operands come before those that `operands` describes.
    pub leading: usize,
    /// Options that take the place of the leading operands.
    pub leading_options: Vec<String>,
    /// Text in a leading operand that starts a program.
    pub refused_text: Vec<String>,

    /// The first operand is a subcommand.
    pub subcommands: bool,
    /// The subcommands that cannot be aliases.
    pub own_subcommands: Vec<String>,
    /// The subcommand that this one amounts to.
    pub counts_as: Option<String>,

    /// `-word` is one option, not a run of letters.
    pub single_dash: bool,
    /// `+x` is an option.
    pub plus_options: bool,
    /// Options without a value.
    pub flags: Vec<String>,
    /// Options with a value.
    pub valued: Vec<String>,
    /// Options whose value is a file to read.
    pub reads: Vec<String>,
    /// Options whose value is a file to write.
    pub writes: Vec<String>,
    /// Options whose value is a folder to change to.
    pub enters: Vec<String>,
    /// Options that make the program write its operands.
    pub in_place: Vec<String>,
    /// Options whose value is a program.
    pub runs: Vec<String>,
    /// Options whose value is shell code.
    pub runs_script: Vec<String>,
    /// Options that are refused.
    pub dangerous: Vec<String>,
    /// Options that make the first operand shell code.
    pub script_options: Vec<String>,
    /// Options that start a command which ends at `;`.
    pub exec_options: Vec<String>,
    pub settings: Option<KeyValueOptions>,
    pub stores: Option<StoredValueFile>,

    /// The operands are a command.
    pub wraps: bool,
    /// The wrapped command may start with `A=b`.
    pub assigns: bool,
    /// The program adds more words to the wrapped command.
    pub appends: bool,
    /// Options that give the wrapped command a placeholder.
    pub placeholder_options: Vec<String>,
    /// What the program wraps when it is given no command.
    pub default_program: Option<String>,
}

/// The options of a program that take `key=value`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyValueOptions {
    pub options: Vec<String>,
    /// The keys that may have any value.
    pub harmless: Vec<String>,
    /// The keys whose value is a program.
    #[serde(default)]
    pub name_a_program: Vec<String>,
}

/// A file that a program writes when it is given a value to store.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredValueFile {
    pub file: String,
    /// With one of these words among its arguments, the program does not write the file.
    pub unless: Vec<String>,
}

impl ProgramProfile {
    fn valued_options(&self) -> impl Iterator<Item = &String> {
        let key_value_options: &[String] = match &self.settings {
            Some(settings) => &settings.options,
            None => &[],
        };
        let lists: [&[String]; 7] = [
            &self.valued,
            &self.reads,
            &self.writes,
            &self.enters,
            &self.runs,
            &self.runs_script,
            key_value_options,
        ];
        lists.into_iter().flatten()
    }

    /// The dangerous options come first, so that an ambiguous abbreviation is taken for one.
    fn known_options(&self) -> impl Iterator<Item = &String> {
        self.dangerous
            .iter()
            .chain(self.valued_options())
            .chain(&self.flags)
            .chain(&self.in_place)
    }

    pub fn takes_value(&self, option: &str) -> bool {
        self.valued_options().any(|known| known == option)
    }

    pub fn knows_option(&self, option: &str) -> bool {
        self.known_options().any(|known| known == option)
    }

    /// The long option that `written` abbreviates, as GNU programs and git allow. Anything else is
    /// returned as it is.
    pub fn expand_abbreviation<'a>(&'a self, written: &'a str) -> &'a str {
        let is_long_option = written.starts_with("--") && written != "--";
        if !is_long_option || self.knows_option(written) {
            return written;
        }
        match self
            .known_options()
            .find(|known| known.starts_with(written))
        {
            Some(full_name) => full_name,
            None => written,
        }
    }

    /// The characters that an option can start with.
    pub fn option_prefixes(&self) -> &'static [char] {
        if self.plus_options {
            &['-', '+']
        } else {
            &['-']
        }
    }

    /// Whether the program's own options end at its first operand.
    pub fn stops_at_operand(&self) -> bool {
        self.wraps || self.subcommands
    }

    /// Whether some argument could make the program start another.
    pub fn can_start_programs(&self) -> bool {
        self.stops_at_operand()
            || self.settings.is_some()
            || !self.dangerous.is_empty()
            || !self.runs.is_empty()
            || !self.runs_script.is_empty()
            || !self.exec_options.is_empty()
    }
}
