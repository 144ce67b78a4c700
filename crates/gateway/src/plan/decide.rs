//! Puts a call to the policy, with all that its rules may ask about; and `explain`, which does so with no server started.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;

use ravenclaws_config::Listing;
use ravenclaws_policy::rules::Facts;
use ravenclaws_policy::{GET_PROMPTS, Plan, READ_RESOURCES, Subject, Traffic, Verdict};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Check, Decision, Method, Principal, Raw};
use ravenclaws_sys::paths;
use serde_json::Value;

use super::Planner;
use crate::catalog::Code;
use crate::tools::Builtin;
use crate::{catalog, skills};

/// Of all the paths that rules resolve for one call, on the thread that serves every call. Further paths are in doubt.
const MAX_COMPONENTS: usize = 32_768;
/// What each path is charged for the folder that it starts in.
const BASE_COMPONENTS: usize = 4;

/// The params of a request for a resource or a prompt, with its target as the server will get it. A client has other
/// names for the same thing.
pub fn as_forwarded(params: &Raw, method: &str, own: &str) -> Raw {
    let key = if method == READ_RESOURCES {
        "uri"
    } else {
        "name"
    };
    Raw::new(
        Object::or_empty(Some(params))
            .set(key, &quoted(own))
            .finish(),
    )
}

/// What rules can read of a call, beyond its tool's name.
#[derive(Clone, Copy)]
pub struct Particulars<'a> {
    pub principal: &'a Principal,
    pub arguments: &'a Raw,
    /// Of a server's tool, as JSON. It is empty where none is known.
    pub definition: &'a str,
}

impl<'a> Particulars<'a> {
    pub fn local(arguments: &'a Raw) -> Self {
        Self {
            principal: Principal::local(),
            arguments,
            definition: "",
        }
    }
}

impl Planner {
    /// What holds for a tool and this planner's principal, but for the rules that read the call.
    pub fn standing(&self, subject: Subject<'_>) -> Decision {
        self.policy.standing(subject, &self.principal)
    }

    pub fn decide(&self, subject: Subject<'_>, plan: &Plan, call: Particulars<'_>) -> Verdict {
        let annotations = || {
            // A built-in tool is taken at its widest, so that a rule does not come and go with the allowlists.
            let definition = match subject {
                Subject::Builtin(name) => {
                    let own = || serde_json::from_str(call.definition).ok();
                    Builtin::named(name)
                        .map(|tool| tool.definition("", true, true))
                        .or_else(own)
                }
                Subject::Upstream { .. } => serde_json::from_str::<Value>(call.definition).ok(),
            };
            definition
                .and_then(|mut all| all.get_mut("annotations").map(Value::take))
                .unwrap_or_default()
        };
        let (resolved, budget) = (RefCell::new(BTreeMap::new()), Cell::new(MAX_COMPONENTS));
        let resolve = |text: &str| {
            let anew = || {
                budget.set(
                    budget
                        .get()
                        .checked_sub(text.split('/').count() + BASE_COMPONENTS)?,
                );
                self.argument_path(subject, text)
            };
            resolved
                .borrow_mut()
                .entry(text.to_owned())
                .or_insert_with(anew)
                .clone()
        };
        self.policy.decide(
            subject,
            call.principal,
            plan,
            &Facts::new(call.arguments, &annotations, &resolve),
        )
    }

    /// `None` if a server could take it in two ways: some drop `link/..` from the text before they follow links.
    fn argument_path(&self, subject: Subject<'_>, text: &str) -> Option<PathBuf> {
        let Subject::Upstream { server, .. } = subject else {
            return self.resolve_own(text).ok();
        };
        let base = &self
            .servers
            .iter()
            .find(|it| it.policy.name == server.name)?
            .base;
        let tidied = || paths::real(&paths::tidy(&self.places.absolute(text, base))).ok();
        self.resolve(text, base)
            .ok()
            .filter(|real| !text.contains("..") || tidied().as_ref() == Some(real))
    }

    /// The decision on a call, with no server started.
    pub fn explain(&self, tool: &str, call: Particulars<'_>) -> Decision {
        let (Ok(decision) | Err(decision)) = self.examine(tool, call, |subject, plan, call| {
            self.decide(subject, plan, call).decision()
        });
        decision
    }

    /// The decision on a request about one of our own skills or prompts, which go by the `name` of a method. `None`
    /// if the skill is gone.
    pub fn explain_own(
        &self,
        name: &str,
        method: Method,
        call: Particulars<'_>,
    ) -> Option<Decision> {
        let mut plan = Plan::default();
        if method == Method::ReadResource {
            let params = Object::new(call.arguments)?;
            plan = self
                .skill(&skills::source(
                    &self.config.workdir,
                    &params.string("uri")?,
                )?)
                .plan;
        }
        let call = Particulars {
            definition: skills::DEFINITION,
            ..call
        };
        Some(self.decide(Subject::Builtin(name), &plan, call).decision())
    }

    /// Shows `judge` the plan of a call, unless its tool is hidden or unknown. A server's tool is known by its prefix.
    pub fn examine<T>(
        &self,
        tool: &str,
        call: Particulars<'_>,
        judge: impl FnOnce(Subject<'_>, &Plan, Particulars<'_>) -> T,
    ) -> Result<T, Decision> {
        let uri = tool
            .ends_with(READ_RESOURCES)
            .then(|| Object::new(call.arguments)?.string("uri").map(String::from));
        let own_uri = uri
            .flatten()
            .and_then(|uri| catalog::qualified(&uri, &self.config.servers));
        let forwarded = own_uri.map(|(_, own)| as_forwarded(call.arguments, READ_RESOURCES, &own));
        let arguments = forwarded.as_ref().unwrap_or(call.arguments);
        let call = Particulars { arguments, ..call };
        let excluded = |reason| {
            Err(Decision::deny(
                Check::Tools,
                format!("`{tool}` is hidden: {reason}"),
                "see `ravenclaws mcp list`",
            ))
        };
        if let Some(code) = Code::named(tool).filter(|_| self.config.listing == Listing::Code) {
            return Ok(judge(
                Subject::Builtin(tool),
                &self.code(code, arguments).plan,
                call,
            ));
        }
        if let Some(builtin) = Builtin::named(tool).filter(|_| self.config.has_builtin_tools) {
            let hidden = catalog::exclusion(&self.config, [tool; 2], None);
            return hidden.map_or_else(
                || {
                    Ok(judge(
                        Subject::Builtin(tool),
                        &self.builtin(builtin, arguments).plan,
                        call,
                    ))
                },
                excluded,
            );
        }
        let own_names = self
            .config
            .servers
            .iter()
            .enumerate()
            .filter_map(|(index, server)| {
                Some((
                    index,
                    server,
                    tool.strip_prefix(&server.prefix)
                        .or_else(|| tool.strip_prefix(&catalog::plain(&server.prefix)))?,
                ))
            });
        let Some((index, server, own)) = own_names.min_by_key(|(_, _, own)| own.len()) else {
            let hint = ravenclaws_protocol::text::suggestion(tool, Builtin::ALL.map(Builtin::name));
            return Err(Decision::deny(
                Check::Tools,
                format!("there is no tool `{tool}`{hint}"),
                "see `ravenclaws mcp list`",
            ));
        };
        let traffic = Traffic::of(own);
        let exposed = if traffic == Traffic::Tool {
            catalog::plain(tool)
        } else {
            catalog::plain(&server.prefix) + own
        };
        let unrenamed = format!("{}{own}", server.prefix);
        let subject = Subject::Upstream {
            traffic,
            exposed: &exposed,
            unrenamed: &unrenamed,
            own,
            server: &self.servers[index].policy,
        };
        let hidden = catalog::exclusion(
            &self.config,
            [&exposed, &unrenamed],
            (traffic == Traffic::Tool).then_some((server, own)),
        );
        if let Some(reason) = hidden {
            return excluded(reason);
        }
        let params = Object::or_empty(Some(arguments));
        if own == READ_RESOURCES {
            return Ok(judge(
                subject,
                &self.resource(index, &params.string("uri").unwrap_or_default()),
                call,
            ));
        }
        if own == GET_PROMPTS
            && let Some(name) = params.string("name")
            && let Some(own_name) = name.strip_prefix(&catalog::plain(&server.prefix))
        {
            let arguments = &as_forwarded(arguments, GET_PROMPTS, own_name);
            return Ok(judge(
                subject,
                &Plan::default(),
                Particulars { arguments, ..call },
            ));
        }
        let plan = self.upstream(index, own, arguments);
        Ok(judge(subject, &plan, call))
    }
}
