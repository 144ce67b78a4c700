//! Puts a call to the policy, with all that its rules may ask about. Annotations and paths are
//! looked up only when a rule asks for them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ravenclaws_policy::rules::CallFacts;
use ravenclaws_policy::{Plan, PolicyVerdict, READ_RESOURCES, Subject};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Decision, Effect, Principal, Raw};
use ravenclaws_sys::paths;
use serde_json::{Value, json};

use crate::catalog::CatalogEntry;
use crate::plan::Planner;
use crate::tools::BuiltinTool;

/// How many path components the rules may resolve for one call, since that is done on the thread
/// that serves every call. Any further paths are in doubt.
const MAX_COMPONENTS: usize = 32_768;
/// How many components each path is charged for the folder that it starts in.
const BASE_COMPONENTS: usize = 4;

/// The params of a request for a resource or a prompt, with the target under the name that its
/// server uses. A client may know the same target by other names.
pub fn as_forwarded(params: &Raw, method: &str, upstream_name: &str) -> Raw {
    let key = if method == READ_RESOURCES {
        "uri"
    } else {
        "name"
    };
    let params = Object::or_empty(Some(params));
    Raw::new(params.set(key, &quoted(upstream_name)).finish())
}

/// What rules can read of a call, beyond the name of its tool.
#[derive(Clone, Copy)]
pub struct RuleInputs<'a> {
    pub principal: &'a Principal,
    pub arguments: &'a Raw,
    /// The definition of a server's tool, as JSON. It is empty where none is known.
    pub definition: &'a str,
}

impl<'a> RuleInputs<'a> {
    /// The inputs for a call by the local principal, of a tool whose definition is not known.
    pub fn local(arguments: &'a Raw) -> Self {
        Self {
            principal: Principal::local(),
            arguments,
            definition: "",
        }
    }
}

impl Planner {
    /// The decision on a tool for this planner's principal, leaving out the rules that read a
    /// call's arguments.
    pub fn baseline_decision(&self, subject: Subject<'_>) -> Decision {
        self.policy.decide_for_tool(subject, &self.principal)
    }

    /// An entry of the catalog, as the policy knows it.
    pub fn subject<'a>(&'a self, entry: &'a CatalogEntry) -> Subject<'a> {
        match entry.upstream() {
            Some(target) => target.subject(&entry.name, &self.servers[target.server_id].policy),
            None => Subject::Builtin(&entry.name),
        }
    }

    /// Puts a planned call to the policy.
    pub fn decide<A: AsRef<Plan>>(
        &self,
        subject: Subject<'_>,
        action: A,
        call: RuleInputs<'_>,
    ) -> PolicyVerdict<A> {
        let resolver = RefCell::new(RulePathResolver::new(self, subject));
        let resolve = |text: &str| resolver.borrow_mut().resolve(text);
        let annotations = || annotations_of(subject, call.definition).unwrap_or_default();

        let facts = CallFacts::new(call.arguments, &annotations, &resolve);
        self.policy.decide(subject, call.principal, action, &facts)
    }

    /// The decision of the `[[rules]]` entry that denies a call or asks about it, if there is one.
    pub(super) fn rule_against(&self, subject: Subject<'_>, arguments: &Raw) -> Option<Decision> {
        let call = RuleInputs {
            principal: &self.principal,
            arguments,
            definition: "",
        };
        let decision = self.decide(subject, Plan::default(), call).decision();
        (decision.is_by_rule() && decision.effect != Effect::Allow).then_some(decision)
    }

    /// The strictest rule against `read_file` of a file. A rule may match the text of a path, so
    /// each spelling is tried.
    pub(super) fn rule_against_reading(&self, as_given: &str, path: &Path) -> Option<Decision> {
        let mut spellings = vec![Path::new(as_given), path];
        if let Ok(relative) = path.strip_prefix(&self.config.workdir) {
            spellings.push(relative);
        }

        let read_file = Subject::Builtin(BuiltinTool::ReadFile.name());
        spellings
            .iter()
            .map(|spelling| Raw::from(json!({"path": spelling.to_string_lossy()})))
            .filter_map(|arguments| self.rule_against(read_file, &arguments))
            .max_by_key(|decision| decision.effect)
    }
}

fn annotations_of(subject: Subject<'_>, definition: &str) -> Option<Value> {
    // A built-in tool is taken at its widest, so that a rule does not come and go with the
    // allowlists.
    let mut definition: Value = if let Subject::Builtin(name) = subject
        && let Some(tool) = BuiltinTool::from_name(name)
    {
        tool.definition("", true, true)
    } else {
        serde_json::from_str(definition).ok()?
    };
    definition.get_mut("annotations").map(Value::take)
}

/// Resolves the paths that rules find in the arguments of one call: each only once, and all within
/// [`MAX_COMPONENTS`].
struct RulePathResolver<'a> {
    planner: &'a Planner,
    subject: Subject<'a>,
    resolved: BTreeMap<String, Option<PathBuf>>,
    components_left: usize,
}

impl<'a> RulePathResolver<'a> {
    fn new(planner: &'a Planner, subject: Subject<'a>) -> Self {
        Self {
            planner,
            subject,
            resolved: BTreeMap::new(),
            components_left: MAX_COMPONENTS,
        }
    }

    /// Returns `None` if it is in doubt where the path leads.
    fn resolve(&mut self, text: &str) -> Option<PathBuf> {
        if let Some(path) = self.resolved.get(text) {
            return path.clone();
        }
        let path = self.resolve_uncached(text);
        self.resolved.insert(text.to_owned(), path.clone());
        path
    }

    fn resolve_uncached(&mut self, text: &str) -> Option<PathBuf> {
        let cost = text.split('/').count() + BASE_COMPONENTS;
        self.components_left = self.components_left.checked_sub(cost)?;

        let planner = self.planner;
        let Subject::Upstream { server, .. } = self.subject else {
            return planner.resolve_builtin_path(text).ok();
        };
        let base = &planner.server_named(&server.name)?.base_folder;
        let real = planner.resolve_server_path(text, base).ok()?;

        // Some servers drop `link/..` from the text before they follow links, so both readings
        // must lead to the same place.
        if text.contains("..") {
            let tidied = paths::normalize(&planner.places.absolute(text, base));
            if paths::real_path(&tidied).ok()? != real {
                return None;
            }
        }
        Some(real)
    }
}
