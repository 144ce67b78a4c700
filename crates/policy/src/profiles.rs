//! The knowledge in `policies/` about the shell, programs, servers and the system, as types.
//! `policies/README.md` describes each field.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// Reads a file that is compiled in. The tests read each one, so a mistake cannot reach a user.
pub fn embedded<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("a file in policies/")
}

pub static SHELL: LazyLock<Shell> =
    LazyLock::new(|| embedded(include_str!("../../../policies/shell.toml")));
pub static SYSTEM: LazyLock<System> =
    LazyLock::new(|| embedded(include_str!("../../../policies/system.toml")));

pub static GIT: LazyLock<Git> =
    LazyLock::new(|| embedded(include_str!("../../../policies/git.toml")));
pub static REGISTRIES: LazyLock<Registries> =
    LazyLock::new(|| embedded(include_str!("../../../policies/registries.toml")));

#[derive(Deserialize)]
pub struct Git {
    pub tracking: Vec<String>,
    pub new_repository: Vec<String>,
    pub inherited: Vec<String>,
    pub runs: Vec<String>,
    pub editable: Vec<String>,
    pub own_files: Vec<String>,
    pub appendable: Vec<String>,
    pub in_progress: Vec<String>,
}

#[derive(Deserialize)]
pub struct Registries {
    pub registry: Vec<Registry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub name: String,
    pub hosts: Vec<String>,
    pub variables: Vec<String>,
    pub files: Vec<String>,
}

#[derive(Deserialize)]
pub struct Shell {
    pub prints_numbers: Vec<String>,
    pub prints_one_word: Vec<String>,
    pub network: Senders,
    pub builtins: Builtins,
    pub variables: Variables,
}

#[derive(Deserialize)]
pub struct Senders {
    pub senders: Vec<String>,
    pub only_with_url: Vec<String>,
    pub filters: Vec<String>,
    pub service_ports: Vec<u16>,
    pub curl_flags: Vec<String>,
    pub curl_valued: Vec<String>,
}

#[derive(Deserialize)]
pub struct Builtins {
    pub harmless: Vec<String>,
    pub refused: Vec<String>,
    pub option_letters: String,
    pub options: Vec<String>,
}

#[derive(Deserialize)]
pub struct Variables {
    pub refused: Vec<String>,
    pub project_may_set: Vec<String>,
    pub name_a_program: Vec<String>,
    pub harmless: Vec<String>,
    pub numbers: Vec<String>,
    pub plain: Vec<String>,
    pub set_by_shell: Vec<String>,
}

#[derive(Deserialize)]
pub struct System {
    pub public: Vec<String>,
    pub needed: Vec<String>,
    pub listed: Vec<String>,
    pub unremarkable: Vec<String>,
    pub never_learnt: Vec<String>,
    pub never_learnt_writable: Vec<String>,
    pub never_learnt_hosts: Vec<String>,
    pub archivers: Vec<String>,
    pub archive_endings: Vec<String>,
    pub devices: Vec<String>,
    pub loaders: Vec<String>,
    pub shared_prefixes: Vec<String>,
    pub inherited_env: Vec<String>,
    pub ancestor_files: Vec<String>,
    pub certificate_env: Vec<String>,
    pub certificate_bundles: Vec<String>,
    pub browsers: Vec<String>,
    pub cache_env: BTreeMap<String, String>,
    pub toolchain: Vec<Toolchain>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Toolchain {
    pub root: String,
    pub variable: Option<String>,
    pub programs: Option<String>,
    #[serde(default)]
    pub parts: Vec<String>,
}

/// How much of the policy's grants a program's jail holds.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Read,
    Write,
    /// Also executes whatever it can read.
    Build,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operands {
    #[default]
    Other,
    Read,
    Write,
    Copy,
    Script,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub names: Vec<String>,
    pub reach: Option<Reach>,
    pub starts: Vec<String>,
    pub refused: bool,
    pub operands: Operands,
    pub leading: usize,
    pub leading_options: Vec<String>,
    pub refused_text: Vec<String>,
    pub subcommands: bool,
    pub own_subcommands: Vec<String>,
    pub counts_as: Option<String>,
    pub single_dash: bool,
    pub plus_options: bool,
    pub flags: Vec<String>,
    pub valued: Vec<String>,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub enters: Vec<String>,
    pub in_place: Vec<String>,
    pub runs: Vec<String>,
    pub runs_script: Vec<String>,
    pub dangerous: Vec<String>,
    pub script_options: Vec<String>,
    pub exec_options: Vec<String>,
    pub settings: Option<Settings>,
    pub stores: Option<Store>,
    pub wraps: bool,
    pub assigns: bool,
    pub appends: bool,
    pub placeholder_options: Vec<String>,
    pub default_program: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub options: Vec<String>,
    pub harmless: Vec<String>,
    #[serde(default)]
    pub name_a_program: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Store {
    pub file: String,
    pub unless: Vec<String>,
}

impl Profile {
    fn valued_options(&self) -> impl Iterator<Item = &String> {
        let settings = self.settings.iter().flat_map(|settings| &settings.options);
        [
            &self.valued,
            &self.reads,
            &self.writes,
            &self.enters,
            &self.runs,
            &self.runs_script,
        ]
        .into_iter()
        .flatten()
        .chain(settings)
    }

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

    pub fn knows(&self, option: &str) -> bool {
        self.known_options().any(|known| known == option)
    }

    /// The option that `spelt` abbreviates, as GNU programs and git allow.
    pub fn full_name<'a>(&'a self, spelt: &'a str) -> &'a str {
        let abbreviates = spelt.len() > 2 && spelt.starts_with("--") && !self.knows(spelt);
        self.known_options()
            .find(|known| abbreviates && known.starts_with(spelt))
            .map_or(spelt, String::as_str)
    }

    pub fn option_marks(&self) -> &'static [char] {
        if self.plus_options {
            &['-', '+']
        } else {
            &['-']
        }
    }

    pub fn stops_at_operand(&self) -> bool {
        self.wraps || self.subcommands
    }

    pub fn can_start_programs(&self) -> bool {
        self.stops_at_operand()
            || self.settings.is_some()
            || [
                &self.dangerous,
                &self.runs,
                &self.runs_script,
                &self.exec_options,
            ]
            .iter()
            .any(|list| !list.is_empty())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProgramFile {
    program: Vec<Profile>,
    #[serde(rename = "tests")]
    _tests: IgnoredAny,
}

/// The profile of a program, or of a subcommand named as `git rebase`.
pub fn program_profile(name: &str) -> Option<&'static Profile> {
    const FILES: [&str; 4] = [
        include_str!("../../../policies/programs/core.toml"),
        include_str!("../../../policies/programs/wrappers.toml"),
        include_str!("../../../policies/programs/git.toml"),
        include_str!("../../../policies/programs/builders.toml"),
    ];
    static ALL: LazyLock<Vec<Profile>> = LazyLock::new(|| {
        FILES
            .iter()
            .flat_map(|file| embedded::<ProgramFile>(file).program)
            .collect()
    });
    static BY_NAME: LazyLock<HashMap<&str, &Profile>> = LazyLock::new(|| {
        ALL.iter()
            .flat_map(|profile| {
                profile
                    .names
                    .iter()
                    .map(move |name| (name.as_str(), profile))
            })
            .collect()
    });
    BY_NAME.get(name).copied()
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerProfile {
    pub name: String,
    pub packages: Vec<String>,
    pub writes_arguments: bool,
    pub defaults_to_workdir: bool,
    pub uses_git: bool,
    pub hosts: Vec<String>,
    pub url_ports: BTreeMap<String, u16>,
    pub secrets: Vec<String>,
    pub data_file: Option<DataFile>,
    pub browser_options: Vec<String>,
    pub add_args: Vec<String>,
    pub auto_approve: Vec<String>,
    pub reading_calls: BTreeMap<String, ReadingCall>,
    /// For each tool, the arguments that are paths.
    pub reads: BTreeMap<String, Vec<String>>,
    pub writes: BTreeMap<String, Vec<String>>,
    #[serde(rename = "tests")]
    _tests: IgnoredAny,
}

/// The calls that only read, of a tool that can also write.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadingCall {
    pub when: super::rules::Condition,
    /// The same in words, which follow "is approved only".
    pub only: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataFile {
    pub variable: String,
    pub default: String,
}

/// The profile of the server that `word` names, as a package, a program or a script's path.
pub fn server_profile(word: &str) -> Option<&'static ServerProfile> {
    const FILES: [&str; 9] = [
        include_str!("../../../policies/servers/filesystem.toml"),
        include_str!("../../../policies/servers/git.toml"),
        include_str!("../../../policies/servers/fetch.toml"),
        include_str!("../../../policies/servers/time.toml"),
        include_str!("../../../policies/servers/memory.toml"),
        include_str!("../../../policies/servers/github.toml"),
        include_str!("../../../policies/servers/postgres.toml"),
        include_str!("../../../policies/servers/playwright.toml"),
        include_str!("../../../policies/servers/chrome.toml"),
    ];
    static ALL: LazyLock<Vec<ServerProfile>> =
        LazyLock::new(|| FILES.iter().map(|file| embedded(file)).collect());
    let names = |package: &String| {
        word.match_indices(package.as_str()).any(|(at, _)| {
            let (before, after) = (&word[..at], &word[at + package.len()..]);
            let is_whole = (before.is_empty() || before.ends_with('/'))
                && after.chars().next().is_none_or(|c| "@=:[".contains(c));
            is_whole || (before.ends_with("node_modules/") && after.starts_with('/'))
        })
    };
    ALL.iter()
        .find(|profile| profile.packages.iter().any(names))
}
