//! Which grants may be proposed, how narrow they are, and how they are written. A model chose what is in the log, so
//! nothing from it may come out as a pattern, a variable, or a way to a guarded file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ravenclaws_config::{Config, ConfigError, UserDirs, toolchains};
use ravenclaws_gateway::config_edit::ConfigDraft;
use ravenclaws_gateway::plan::Planner;
use ravenclaws_policy::SECURITY_SECTION;
use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::paths::{Access, Grant, PathRules};
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_policy::redact::is_secret_variable;
use ravenclaws_protocol::text::hidden_characters;

/// So many files of one folder are proposed as that folder.
const ENOUGH_FOR_A_FOLDER: usize = 3;
const ENTRY_BYTES: usize = 1024;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Need {
    Write(PathBuf),
    Read(PathBuf),
    Command(String),
    Program(PathBuf),
    /// It needs an entry only while there is no other.
    Builtin(String),
    Host(String),
    Registries,
    Approval(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Want {
    /// `None` for the built-in tools.
    pub server: Option<String>,
    pub need: Need,
}

/// `text`, if as an entry it would mean nothing but itself.
fn literal(text: &str) -> Result<&str, String> {
    let is_odd = text.contains(['*', '?', '$', '\n', '\u{fffd}'])
        || text.contains(ravenclaws_policy::redact::REDACTION_MARK);
    match is_odd
        || text.is_empty()
        || text.len() > ENTRY_BYTES
        || hidden_characters(text).next().is_some()
    {
        true => Err(format!("{text:?} cannot be written as an entry")),
        false => Ok(text),
    }
}

pub fn command_entry(program: &str, subcommand: Option<&str>) -> Result<String, String> {
    let is_word = |word: &&str| {
        word.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_:.".contains(c))
    };
    let entry = shlex::try_join([program].into_iter().chain(subcommand.filter(is_word)))
        .unwrap_or_default();
    literal(&entry).map(String::from)
}

pub fn approval(tool: &str) -> Result<Need, String> {
    literal(tool).map(|tool| Need::Approval(tool.into()))
}

pub fn host(to: &Destination) -> Result<Need, String> {
    match SYSTEM
        .never_learnt_hosts
        .iter()
        .any(|pattern| wildcard_matches(pattern, &to.host.to_string()))
    {
        true => Err(format!(
            "{} may hand out this machine's credentials",
            to.host
        )),
        false => literal(&to.allowlist_entry()).map(|entry| Need::Host(entry.into())),
    }
}

pub struct Prudence<'a> {
    workdir: &'a Path,
    places: &'a UserDirs,
    /// Everything is granted, so that only the guards speak.
    guards: PathRules,
    writes_in_project: bool,
}

impl<'a> Prudence<'a> {
    pub fn new(planner: &'a Planner, places: &'a UserDirs) -> Self {
        let guards = PathRules {
            grants: vec![Grant::derived("/", true)],
            protected_paths: planner.current_protected_paths(),
        };
        let workdir = &planner.config.workdir;
        let writes_in_project = planner
            .config
            .grants
            .iter()
            .any(|grant| grant.write && grant.path.starts_with(workdir));
        Self {
            workdir,
            places,
            guards,
            writes_in_project,
        }
    }

    fn unguarded(&self, path: &Path, access: Access) -> Result<(), String> {
        self.guards
            .check(path, access)
            .map(drop)
            .map_err(|refusal| {
                refusal
                    .decision(path, access, SECURITY_SECTION)
                    .reason
                    .into()
            })
    }

    fn is_in_project(&self, path: &Path) -> bool {
        path.starts_with(self.workdir) && !self.places.is_too_wide(self.workdir)
    }

    /// Naming a path lifts the guard on it and on all that it holds, so it must have none.
    fn vetted(&self, path: &Path, writes: bool) -> Result<PathBuf, String> {
        literal(&path.to_string_lossy())?;
        self.unguarded(path, Access::Write)?;
        self.unguarded(&path.join("any file"), Access::Write)?;
        let is_in = |folders: &[String]| folders.iter().any(|folder| path.starts_with(folder));
        let is_dotted = path
            .strip_prefix(&self.places.home)
            .is_ok_and(|inside| inside.to_string_lossy().starts_with('.'));
        let holds_programs = || {
            toolchains::search_path()
                .iter()
                .any(|it| path.starts_with(it) || it.starts_with(path))
        };
        let is_wide = self.places.is_too_wide(path)
            || self.workdir.starts_with(path)
            || path.components().count() < 3;
        let why = match () {
            () if self.is_in_project(path) => return Ok(path.into()),
            () if is_wide || self.guards.leads_to_guarded(path) && path.is_dir() && is_dotted => {
                "is too wide"
            }
            () if is_in(&SYSTEM.never_learnt)
                || (writes && is_in(&SYSTEM.never_learnt_writable)) =>
            {
                "is the system's"
            }
            () if path
                .file_name()
                .is_some_and(|name| is_secret_variable(&name.to_string_lossy())) =>
            {
                "may hold a secret, by its name"
            }
            () if writes
                && (is_dotted
                    || holds_programs()
                    || path.starts_with(self.places.home.join("bin"))) =>
            {
                "may hold what runs later, outside the jail"
            }
            () => return Ok(path.into()),
        };
        Err(format!("{} {why}", path.display()))
    }

    pub fn program(&self, path: &Path) -> Result<PathBuf, String> {
        let is_plain = path.to_string_lossy().chars().all(|c| !"[]{}".contains(c));
        is_plain
            .then_some(())
            .ok_or_else(|| format!("{} cannot be written as an entry", path.display()))?;
        self.vetted(path, false)
    }

    /// A path that the call `is_named` in is the same each time. One that a jailed program came up with may not be.
    pub fn path(&self, path: &Path, access: Access, is_named: bool) -> Result<Need, String> {
        self.unguarded(path, access)?;
        if !access.writes() {
            return self
                .vetted(
                    if self.is_in_project(path) {
                        self.workdir
                    } else {
                        path
                    },
                    false,
                )
                .map(Need::Read);
        }
        let inside = path
            .strip_prefix(self.workdir)
            .ok()
            .filter(|_| self.is_in_project(path));
        let vetted = |path: &Path| self.vetted(path, true);
        let is_lasting = is_named || access == Access::WriteFolder;
        let granted = match inside.and_then(|inside| Some(self.workdir.join(inside.iter().next()?)))
        {
            // A program that has gone on to a second folder would take a round for each.
            Some(top) if is_named || (!self.writes_in_project && (is_lasting || top != path)) => {
                vetted(&top).or_else(|_| vetted(self.workdir))
            }
            Some(_) => vetted(self.workdir),
            None if is_lasting || path.exists() => vetted(path),
            None => vetted(path.parent().unwrap_or(path)).map_err(|why| {
                format!("a program makes files in a folder, and {why}; give it one of its own")
            }),
        };
        granted.map(Need::Write)
    }

    /// Without those that others cover, and with a folder in place of several of its files.
    pub fn fewest(&self, mut wants: BTreeSet<Want>) -> BTreeSet<Want> {
        let mut siblings: BTreeMap<Want, usize> = BTreeMap::new();
        for Want { server, need } in &wants {
            let folder = |path: &Path, writes| self.vetted(path.parent()?, writes).ok();
            let need = match need {
                Need::Read(path) => folder(path, false).map(Need::Read),
                Need::Write(path) => folder(path, true).map(Need::Write),
                _ => None,
            };
            need.into_iter().for_each(|need| {
                *siblings
                    .entry(Want {
                        server: server.clone(),
                        need,
                    })
                    .or_default() += 1
            });
        }
        wants.extend(
            siblings
                .into_iter()
                .filter(|(_, count)| *count >= ENOUGH_FOR_A_FOLDER)
                .map(|(want, _)| want),
        );
        let has_commands = wants
            .iter()
            .any(|want| matches!(want.need, Need::Command(_) | Need::Program(_)));
        let is_covered = |Want { server, need }: &Want| {
            let has = |need| {
                wants.contains(&Want {
                    server: server.clone(),
                    need,
                })
            };
            match need {
                Need::Write(path) => path
                    .ancestors()
                    .skip(1)
                    .any(|above| has(Need::Write(above.into()))),
                Need::Read(path) => path.ancestors().any(|it| {
                    has(Need::Write(it.into())) || (it != path && has(Need::Read(it.into())))
                }),
                Need::Command(entry) => entry
                    .split_once(' ')
                    .is_some_and(|(name, _)| has(Need::Command(name.into()))),
                Need::Builtin(_) => has_commands,
                _ => false,
            }
        };
        wants
            .iter()
            .filter(|want| !is_covered(want))
            .cloned()
            .collect()
    }
}

impl Want {
    pub fn all(server: Option<&str>, needs: Vec<Need>) -> Vec<Self> {
        needs
            .into_iter()
            .map(|need| Self {
                server: server.map(String::from),
                need,
            })
            .collect()
    }

    /// The key, and its entry, in the file that takes the edits to `config`.
    pub fn entry(&self, config: &Config, places: &UserDirs) -> (&'static str, String) {
        let folder = config
            .editable_file
            .as_ref()
            .map_or(Some(config.workdir.clone()), |file| {
                file.parent()?.canonicalize().ok()
            });
        let base = folder.filter(|folder| {
            !config.editable_file_is_shared && folder.starts_with(&config.workdir)
        });
        let spelt = |path: &Path| match (
            base.as_ref().and_then(|base| path.strip_prefix(base).ok()),
            path.strip_prefix(&places.home),
        ) {
            (Some(inside), _) if inside == "" => ".".into(),
            (Some(inside), _) => format!("./{}", inside.display()),
            (None, Ok(inside)) => format!("~/{}", inside.display()),
            (None, Err(_)) => path.display().to_string(),
        };
        match &self.need {
            Need::Write(path) => ("allowed_paths", spelt(path)),
            Need::Read(path) => ("read_only_paths", spelt(path)),
            Need::Command(entry) | Need::Builtin(entry) => {
                ("allowed_shell_commands", entry.clone())
            }
            Need::Program(path) => {
                let path = spelt(path);
                let is_plain = !path.contains(|c: char| c.is_whitespace() || "'\"\\#".contains(c));
                (
                    "allowed_shell_commands",
                    if is_plain {
                        path
                    } else {
                        shlex::try_quote(&path).unwrap_or_default().into()
                    },
                )
            }
            Need::Host(entry) => ("allowed_domains", entry.clone()),
            Need::Registries => ("allow_registries", "true".into()),
            Need::Approval(tool) => ("auto_approve", tool.clone()),
        }
    }

    pub fn write(
        &self,
        draft: &mut ConfigDraft,
        config: &Config,
        places: &UserDirs,
    ) -> Result<(), ConfigError> {
        let ((key, entry), server) = (self.entry(config, places), self.server.as_deref());
        if self.need == Need::Registries {
            draft.set(server, key, &true.into())
        } else {
            draft.add_item(server, key, &entry)
        }
    }
}
