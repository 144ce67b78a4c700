//! What a shell command needs, and the narrowest jail that gives it that.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ravenclaws_config::inherited;
use ravenclaws_policy::commands::Located;
use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::paths::{Access, Grant};
use ravenclaws_policy::profiles::Reach;
use ravenclaws_policy::shell::{Command, Kind, Script, SyntaxError};
use ravenclaws_policy::{Plan, SECURITY};
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_sys::paths;

use super::installation::{Installations, is_system};
use super::walls::Draft;
use super::{Planned, Planner, Tenant, git, invalid};
use crate::tools::{Operands, ShellArguments, Task};

/// Looking for programs and files takes system calls, on the thread that serves every call.
const MAX_LOOKUPS: usize = 10_000;
/// The kernel takes at most 128 KiB in one argument, so a longer command goes to bash in pieces.
const PIECE_BYTES: usize = 100_000;

/// Nobody is there to page, edit, update or type a password. `git status` should not try to write the index, and
/// root without its capabilities cannot give files away.
const JAIL_ENV: [(&str, &str); 7] = [
    (ravenclaws_jail::JAIL_VARIABLE, "1"),
    ("npm_config_update_notifier", "false"),
    ("PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("TAR_OPTIONS", "--no-same-owner"),
];

impl Planner {
    pub(super) fn shell(
        &self,
        arguments: ShellArguments,
        planned: &mut Planned,
    ) -> Result<Task, Decision> {
        let ShellArguments {
            command,
            timeout_secs,
            workdir,
            background,
        } = arguments;
        let limits = &self.config.limits;
        if command.len() as u64 > limits.command_kb << 10 {
            let reason = format!("the command is longer than {} KiB", limits.command_kb);
            return Err(Decision::deny(
                Check::Limits,
                reason,
                "put long text in a file with write_file, or raise [limits] command_kb",
            ));
        }
        let cwd = self.resolve_own(workdir.as_deref().unwrap_or("."))?;
        if workdir.is_some() || self.config.unchosen_workdir.is_some() {
            planned.plan.paths.push((cwd.clone(), Access::List));
        }
        if !cwd.is_dir() && self.policy.paths.reaches(&cwd, false) {
            return Err(invalid(format!(
                "the workdir {} is not a folder",
                cwd.display()
            )));
        }
        let script = Script::read(&command, &cwd, &self.places.home, limits.command_depth)
            .map_err(|error| match error {
                SyntaxError::TooDeep => Decision::deny(
                    Check::Limits,
                    format!(
                        "the command is nested more than {} deep",
                        limits.command_depth
                    ),
                    "flatten it, or raise [limits] command_depth",
                ),
                error => Decision::deny(
                    Check::ShellSyntax,
                    format!("the command cannot be parsed: {error}"),
                    "correct the command, or write it more simply",
                ),
            })?;
        planned.plan.programs = Some(script.programs());
        if script.commands.len() + script.files.len() > MAX_LOOKUPS {
            return Err(Decision::deny(
                Check::Limits,
                format!("the command names more than {MAX_LOOKUPS} programs and files"),
                "split it into several calls",
            ));
        }
        let runs_project_code = self.policy.commands.allow_all_in(&self.config.workdir);
        let objections = script
            .objections
            .into_iter()
            .filter(|objection| !(objection.is_moot_for_builds && runs_project_code));
        let objections = objections
            .map(|objection| Decision::deny(Check::ShellSyntax, objection.reason, objection.fix));
        planned.plan.obstacles.extend(objections);
        for file in &script.files {
            // `rm` and `mv` act on a link itself, wherever it points.
            let resolve = if file.writes && !file.certain {
                paths::real_parent
            } else {
                paths::real
            };
            let Ok(path) = resolve(&file.path) else {
                continue;
            };
            let access = Access::of(file.writes, path.is_dir());
            // An operand that names nothing to read may be no path at all.
            let is_idle = !file.certain && !file.writes && !path.exists();
            if !is_idle
                && (file.writes || !is_system(&path) || self.policy.paths.reaches(&path, false))
            {
                planned.plan.paths.push((path, access));
            }
        }
        self.guard_agent_scripts(&mut planned.plan, &self.policy.paths, SECURITY);
        planned.plan.commands = script
            .commands
            .into_iter()
            .map(|command| self.locate(command))
            .collect();
        // Otherwise the jail refuses them, with no one asked.
        if self.policy.unlisted_asks {
            let named = planned
                .plan
                .commands
                .iter()
                .filter_map(|located| super::flow::destinations(&located.command));
            planned.plan.hosts = named
                .flatten()
                .filter(|host| !(self.config.allow_registries && self.is_registry(host)))
                .collect();
        }

        let mut shells = self.search_path.iter().map(|folder| folder.join("bash"));
        let bash = shells.find(|bash| paths::is_executable(bash) && !self.is_writable(bash));
        let bash = bash
            .ok_or_else(|| Decision::deny(Check::Shell, "bash is not on PATH", "install bash"))?;
        let mut draft = self.shell_jail(&planned.plan, script.writes, &bash);
        draft.set("PWD", &cwd);
        // Without it, bash looks the user up at every start.
        draft.set("SHELL", &bash);
        let background = background == Some(true);
        draft.is_lasting = background;
        let (program, words) = self
            .without_bash(&command, &planned.plan.commands)
            .unwrap_or_else(|| (bash, for_bash(command)));
        let (spec, jail) = self.finish(draft, program, words, cwd)?;
        planned.jail = jail.to_string();
        let longest = if background {
            u32::MAX.into()
        } else {
            limits.timeout_secs
        };
        let timeout = Duration::from_secs(timeout_secs.map_or(longest, u64::from).min(longest));
        Ok(Task::Shell {
            spec: Box::new(spec),
            timeout,
            background,
            operands: Operands::of(&planned.plan),
        })
    }

    /// A system utility with plain words, such as `git status`, is started directly. Bash would only split it at its spaces.
    fn without_bash(&self, text: &str, commands: &[Located]) -> Option<(PathBuf, Vec<String>)> {
        let [
            Located {
                command,
                path: Some(path),
                file: Some(file),
                ..
            },
        ] = commands
        else {
            return None;
        };
        let words: Vec<String> = text
            .split(' ')
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect();
        let is_plain = text.len() < PIECE_BYTES
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || " -_./:,@%+=".contains(c));
        let is_utility =
            is_system(file) && paths::is_executable(file) && command.reach() < Reach::Build;
        (is_plain && is_utility && words.first() == Some(&command.program))
            .then(|| (path.clone(), words))
    }

    fn locate(&self, command: Command) -> Located {
        let on_path = |name: &str| paths::find_program(name, &self.search_path);
        let spelt = Path::new(&command.program);
        let (name, path) = match spelt.file_name().and_then(|name| name.to_str()) {
            _ if command.kind != Kind::Program => (Some(command.program.clone()), None),
            Some(name) if command.program.contains('/') => {
                // After a `cd` that is not literal it could be anywhere, and the jail settles it.
                let path = paths::real_parent(
                    &command
                        .folder
                        .as_ref()
                        .unwrap_or(&self.config.workdir)
                        .join(spelt),
                )
                .ok();
                // A link in a writable folder could be pointed elsewhere before it runs.
                let is_same = |path: &PathBuf| {
                    !self.is_writable(path)
                        && on_path(name).is_some_and(|found| paths::same_file(&found, path))
                };
                let is_placed = spelt.is_absolute() || command.folder.is_some();
                (
                    path.as_ref()
                        .filter(|path| is_placed && is_same(path))
                        .map(|_| name.into()),
                    path,
                )
            }
            _ => (
                Some(command.program.clone()),
                on_path(&command.program).and_then(|found| paths::real_parent(&found).ok()),
            ),
        };
        Located {
            file: path.as_ref().and_then(|path| path.canonicalize().ok()),
            command,
            name,
            path,
        }
    }

    fn shell_jail(&self, plan: &Plan, redirects_write: bool, bash: &Path) -> Draft {
        let commands = &plan.commands;
        // A profile describes the program of that name on PATH, not a file that shares its name.
        let is_known = |located: &Located| {
            located.name.is_some()
                && !located
                    .path
                    .as_ref()
                    .is_some_and(|path| self.is_writable(path))
        };
        let reach_of = |located: &Located| {
            if is_known(located) {
                located.command.reach()
            } else {
                Reach::Build
            }
        };
        let reach = commands
            .iter()
            .map(reach_of)
            .chain([if redirects_write {
                Reach::Write
            } else {
                Reach::Read
            }])
            .max();
        let narrowed = |grant: &Grant| Grant {
            write: grant.write && reach > Some(Reach::Read),
            ..grant.clone()
        };
        let mut draft = self.draft(
            Tenant::Shell,
            self.policy.paths.grants.iter().map(narrowed).collect(),
            &self.search_path,
        );
        draft.grants.extend(git::repositories(&draft.grants));
        if reach == Some(Reach::Read) {
            draft.unneeded_grants = self
                .policy
                .paths
                .grants
                .iter()
                .filter(|grant| grant.write)
                .cloned()
                .collect();
        }
        if self.policy.unlisted_asks {
            draft.grants.extend(
                self.policy.widened(plan).grants[self.policy.paths.grants.len()..]
                    .iter()
                    .map(narrowed),
            );
            let unlisted = commands
                .iter()
                .filter(|located| self.policy.commands.check(located).is_err());
            draft.read(
                unlisted
                    .filter_map(|located| located.file.clone())
                    .filter(|file| paths::is_executable(file)),
            );
        }
        draft
            .env
            .extend(JAIL_ENV.map(|(name, value)| (name.into(), value.into())));

        let mut programs = vec![bash.to_path_buf()];
        for Located {
            command,
            path,
            file,
            ..
        } in commands
        {
            programs.extend(path.clone().filter(|_| file.is_some()));
            programs.extend(
                command
                    .profiles
                    .iter()
                    .flat_map(|profile| &profile.starts)
                    .filter_map(|helper| match helper.contains('/') {
                        true => Some(file.as_ref()?.parent()?.join(helper)),
                        false => paths::find_program(helper, &self.search_path),
                    }),
            );
        }
        programs.sort();
        programs.dedup();
        let installations = Installations {
            places: &self.places,
            search_path: &self.search_path,
        };
        // Merely naming a file must grant nothing. And what lies in the project could be a link to anywhere.
        let is_planted = |file: &Path| {
            self.is_writable(file)
                || (self.policy.paths.reaches(file, false) && !self.is_on_path(file))
        };
        let is_vouched_for = |program: &Path| {
            self.is_on_path(program)
                || self
                    .policy
                    .commands
                    .allowed
                    .iter()
                    .any(|rule| rule.spells_out(program))
        };
        for program in programs
            .iter()
            .filter(|program| program.is_file() && is_vouched_for(program) && !is_planted(program))
        {
            draft.read(installations.of_program(program, is_planted));
        }
        if reach == Some(Reach::Build) {
            self.add_toolchains(&mut draft, &self.search_path);
            self.add_ancestors(&mut draft);
            self.add_network(&mut draft, &plan.hosts);
            draft.read(git::user_hooks(&self.places));
        } else {
            let all = programs.iter().flat_map(|program| {
                if program.is_file() {
                    installations.with_interpreters(program)
                } else {
                    vec![program.clone()]
                }
            });
            draft.executable = Some(
                all.filter_map(|program| program.canonicalize().ok())
                    .collect(),
            );
        }
        let has_key = |value: &str| {
            self.config
                .model_key()
                .is_some_and(|key| value.contains(key))
        };
        draft.env.extend(
            inherited(&self.config.allowed_env)
                .filter(|(name, value)| name != "PATH" && !has_key(value)),
        );
        draft
    }

    fn is_on_path(&self, file: &Path) -> bool {
        is_system(file)
            || file.parent().is_some_and(|folder| {
                self.search_path
                    .iter()
                    .any(|listed| paths::same_file(listed, folder))
            })
    }

    fn add_network(&self, draft: &mut Draft, needed: &[Destination]) {
        draft.network.hosts = self.hosts_with(needed);
        if self.config.allow_registries {
            draft
                .network
                .hosts
                .endpoints
                .extend(self.registries().hosts(None));
        }
        draft.listen_ports.clone_from(&self.config.listen_ports);
        draft.allow_sockets(&self.config.sockets);
    }
}

fn for_bash(command: String) -> Vec<String> {
    if command.len() < PIECE_BYTES {
        return vec![
            "bash".into(),
            "--norc".into(),
            "-c".into(),
            "--".into(),
            command,
        ];
    }
    let mut words = [
        "bash",
        "--norc",
        "-c",
        r#"IFS=; eval "IFS=\$' \t\n'; set --"$'\n'"$*""#,
        "bash",
    ]
    .map(String::from)
    .to_vec();
    let mut rest = command.as_str();
    while !rest.is_empty() {
        let piece = ravenclaws_protocol::text::truncate(rest, PIECE_BYTES);
        rest = &rest[piece.len()..];
        words.push(piece.into());
    }
    words
}
