//! What a call can take in and where it can send, from what its jail reaches.

use std::path::Path;

use ravenclaws_policy::Subject;
use ravenclaws_policy::flow::Labels;
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::paths::{Access, Grant, Origin};
use ravenclaws_policy::pattern::Components;
use ravenclaws_policy::profiles::SHELL;
use ravenclaws_policy::redact::names_a_secret;
use ravenclaws_policy::shell::{Argument, Command, Kind};
use ravenclaws_protocol::Raw;

use super::{Planned, Planner};
use crate::tools::{FileTask, Task};

fn destination(word: &Argument) -> Option<Destination> {
    // A word that goes on with an expansion has its host only once a `/` has closed that.
    let is_settled = word.as_literal().is_some() || word.text.matches('/').count() > 2;
    Destination::of(&word.text.parse().ok().filter(|_| is_settled)?)
}

/// The hosts of the URLs among its words, if it is a command whose job is to use the network.
pub fn destinations(command: &Command) -> Option<Vec<Destination>> {
    let is_it = |sender: &String| match sender.split_once(' ') {
        Some((program, word)) => {
            command.program == program && command.arguments.first().is_some_and(|it| it.is(word))
        }
        None => command.program == *sender,
    };
    let named: Vec<_> = SHELL
        .network
        .senders
        .iter()
        .any(is_it)
        .then(|| command.arguments.iter().filter_map(destination))?
        .collect();
    let is_about_itself = command
        .arguments
        .iter()
        .all(|it| it.is("--version") || it.is("--help"));
    (!is_about_itself && (!named.is_empty() || !SHELL.network.only_with_url.iter().any(is_it)))
        .then_some(named)
}

fn is_filter(command: &Command) -> bool {
    let is_plain = |word: &&Argument| {
        let Some(text) = word.as_literal() else {
            return false;
        };
        let option = text.strip_prefix('-').map(|rest| {
            rest.strip_prefix(|c: char| c.is_ascii_alphabetic() && c != 'f')
                .unwrap_or(rest)
        });
        let rest = option.unwrap_or(text);
        rest.is_empty()
            || (rest.starts_with(|c: char| c.is_ascii_digit()) && rest.parse::<f64>().is_ok())
    };
    let is_query = |word: &Argument| {
        word.as_literal()
            .is_some_and(|text| command.program == "jq" && text.starts_with('.'))
    };
    let others: Vec<_> = command
        .arguments
        .iter()
        .filter(|word| !is_plain(word))
        .collect();
    SHELL.network.filters.contains(&command.program)
        && others.len() <= 1
        && others.into_iter().all(is_query)
}

fn reads_no_file(command: &Command) -> bool {
    let (known, mut words) = (&SHELL.network, command.arguments.iter());
    let is_flag = |word: &str| known.curl_flags.iter().any(|flag| flag == word);
    while let Some(word) = words.next().filter(|_| command.program == "curl") {
        let Some(text) = word.as_literal() else {
            return false;
        };
        let is_harmless = match text.strip_prefix('-') {
            None => destination(word).is_some(),
            _ if known.curl_valued.iter().any(|option| option == text) => words
                .next()
                .and_then(Argument::as_literal)
                .is_some_and(|value| !value.contains('@')),
            Some(letters) => {
                is_flag(text) || letters.chars().all(|letter| is_flag(&format!("-{letter}")))
            }
        };
        if !is_harmless {
            return false;
        }
    }
    command.kind == Kind::Harmless || command.program == "curl" || is_filter(command)
}

impl Planner {
    pub fn is_registry(&self, host: &Destination) -> bool {
        self.registries()
            .hosts(None)
            .iter()
            .any(|registry| registry.matches(host))
    }

    fn is_trusted(&self, host: &Destination) -> bool {
        self.config
            .data_flow
            .trusted_hosts
            .iter()
            .any(|trusted| trusted.matches(host))
    }

    /// Whether a stranger could be at the other end, to write what comes from there and to read what goes.
    pub fn is_open(&self, host: &Destination) -> bool {
        let is_own = (host.host.is_loopback() && self.config.listen_ports.contains(&host.port))
            || (!host.host.is_public() && SHELL.network.service_ports.contains(&host.port));
        !is_own && !self.is_trusted(host) && !self.is_registry(host)
    }

    fn holds_private(&self, path: &Path) -> bool {
        let flow = &self.config.data_flow;
        flow.public_paths.is_empty() || flow.is_private(&Components::of(path), path.is_dir())
    }

    pub fn labels(&self, subject: Subject<'_>, planned: &Planned, arguments: &Raw) -> Labels {
        let mut labels = match subject {
            Subject::Builtin(_) => self.of_builtin(planned),
            Subject::Upstream { server, .. } => {
                let labels = self
                    .servers
                    .iter()
                    .find(|it| it.policy.name == server.name)
                    .map(|it| it.labels);
                // A call that says nothing gives nothing away.
                labels
                    .map(|it| Labels {
                        open: it.open && arguments.as_str() != "{}",
                        ..it
                    })
                    .unwrap_or_default()
            }
        };
        let flow = &self.config.data_flow;
        let mut read = planned
            .plan
            .paths
            .iter()
            .filter(|(_, access)| !access.writes() && !flow.outside_paths.is_empty());
        labels.outside |= read
            .any(|(path, access)| flow.is_outside(&Components::of(path), *access == Access::List));
        flow.of_tool(subject.names(), labels)
    }

    fn of_builtin(&self, Planned { plan, task, .. }: &Planned) -> Labels {
        let none = Labels::default();
        match task {
            Some(Task::File {
                path,
                task: FileTask::ReadFile { .. } | FileTask::SearchFiles { .. },
                ..
            }) => Labels {
                private: self.holds_private(path),
                ..none
            },
            Some(Task::Fetch { .. }) => {
                let (outside, open) = (
                    !plan.hosts.iter().all(|it| self.is_trusted(it)),
                    plan.hosts.iter().any(|it| self.is_open(it)),
                );
                Labels {
                    outside,
                    open,
                    ..none
                }
            }
            Some(Task::Search { .. }) => Labels {
                outside: true,
                ..none
            },
            Some(Task::Job(_)) => Labels {
                private: self
                    .config
                    .grants
                    .iter()
                    .any(|it| self.holds_private(&it.path)),
                ..none
            },
            Some(Task::Shell { spec, .. }) => {
                let commands = || plan.commands.iter().map(|located| &located.command);
                // Only a name that PATH settles is known to be that program.
                let is_known = plan
                    .commands
                    .iter()
                    .all(|it| it.path.as_ref().is_none_or(|path| !self.is_writable(path)));
                let is_blind = is_known && plan.paths.is_empty() && commands().all(reads_no_file);
                let mut reached = self
                    .config
                    .grants
                    .iter()
                    .map(|grant| &grant.path)
                    .chain(plan.paths.iter().map(|(path, _)| path));
                let (hosts, is_jailed) = (&spec.network.hosts, self.config.sandbox_enabled);
                let is_open = |host: &Destination| {
                    (!is_jailed || hosts.check(host).is_ok()) && self.is_open(host)
                };
                let may_be_open =
                    |listed: &HostPattern| listed.sample().is_none_or(|host| self.is_open(&host));
                let open =
                    commands()
                        .filter_map(destinations)
                        .any(|named| match named.is_empty() {
                            true => !is_jailed || hosts.allowed.iter().any(may_be_open),
                            false => named.iter().any(is_open),
                        });
                // In a jail, each connection is seen as it is made.
                Labels {
                    outside: open && !is_jailed,
                    private: !is_blind && reached.any(|path| self.holds_private(path)),
                    open,
                }
            }
            Some(Task::File { .. }) | None => none,
        }
    }

    /// What holds for every call to a server.
    pub(super) fn labels_of_server(&self, index: usize) -> Labels {
        let (server, plan) = (&self.config.servers[index], &self.servers[index]);
        // It labels its own calls, and the two instances tell each other.
        if plan.is_chained {
            return Labels::default();
        }
        let is_trusted =
            |listed: &HostPattern| listed.sample().is_some_and(|host| self.is_trusted(&host));
        let hosts = || {
            plan.policy
                .hosts
                .patterns()
                .filter(|listed| !is_trusted(listed))
        };
        let remote = server.remote.as_ref();
        let is_stranger = remote
            .is_some_and(|it| !Destination::of(&it.url).is_some_and(|host| self.is_trusted(&host)));
        let is_unfiltered =
            remote.is_none() && (!self.config.sandbox_enabled || server.is_container());
        let has_credentials = !server.secrets.is_empty()
            || server.env.keys().any(|name| names_a_secret(name))
            || remote.is_some_and(|it| !it.secrets().is_empty())
            || plan.profile.is_some_and(|profile| {
                !profile.url_ports.is_empty() || profile.data_file.is_some()
            });
        // A file among its arguments is its own code.
        let is_data =
            |grant: &&Grant| grant.origin == Origin::Named || grant.write || grant.path.is_dir();
        let has_files = plan
            .policy
            .paths
            .grants
            .iter()
            .filter(is_data)
            .any(|grant| self.holds_private(&grant.path));
        Labels {
            outside: is_stranger || hosts().next().is_some(),
            private: has_credentials || has_files,
            open: hosts().any(|listed| is_unfiltered || !listed.is_fixed()),
        }
    }
}
