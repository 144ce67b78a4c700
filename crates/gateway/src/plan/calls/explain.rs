//! Plans and decides a call from the name of its tool alone, with no server started. A server's
//! tool is recognised by its prefix.

use ravenclaws_config::{ByServer, Listing, Server, ServerId};
use ravenclaws_policy::{GET_PROMPTS, Plan, READ_RESOURCES, Subject, Traffic};
use ravenclaws_protocol::text::suggestion;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Check, Decision, Effect, Method, Raw};

use super::server_tool::plan_paths;
use super::{RuleInputs, as_forwarded, sending};
use crate::catalog::{self, CodeModeTool};
use crate::plan::Planner;
use crate::skills;
use crate::tools::BuiltinTool;

impl Planner {
    /// The decision that a call of `tool` would get, or the question that it would meet as it runs.
    pub fn explain(&self, tool: &str, call: RuleInputs<'_>) -> Decision {
        let examined = self.examine(tool, call, |subject, plan, call| {
            let decision = self.decide(subject, plan, call).decision();
            if decision.effect != Effect::Allow {
                return decision;
            }
            sending::foreseen_question(self, plan).unwrap_or(decision)
        });
        let (Ok(decision) | Err(decision)) = examined;
        self.config.advice.complete_decision(decision)
    }

    /// The decision on a request for one of our own skills or prompts. Rules know such a request
    /// by the `name` of its method. Returns `None` if the skill no longer exists.
    pub fn explain_skill_or_prompt(
        &self,
        name: &str,
        method: Method,
        call: RuleInputs<'_>,
    ) -> Option<Decision> {
        let plan = if method == Method::ReadResource {
            let params = Object::new(call.arguments)?;
            let source = skills::locate(&self.config.workdir, &params.string("uri")?)?;
            self.plan_skill(&source).plan
        } else {
            Plan::default()
        };

        let call = RuleInputs {
            definition: skills::DEFINITION,
            ..call
        };
        Some(self.decide(Subject::Builtin(name), &plan, call).decision())
    }

    /// Plans a call and passes the plan to `judge`. Fails if the tool is hidden or unknown.
    pub fn examine<T>(
        &self,
        tool: &str,
        call: RuleInputs<'_>,
        judge: impl FnOnce(Subject<'_>, &Plan, RuleInputs<'_>) -> T,
    ) -> Result<T, Decision> {
        let forwarded = with_upstream_uri(tool, call.arguments, &self.config.servers);
        let arguments = forwarded.as_ref().unwrap_or(call.arguments);
        let call = RuleInputs { arguments, ..call };

        if self.config.listing == Listing::Code
            && let Some(code) = CodeModeTool::from_name(tool)
        {
            let planned = self.plan_code_mode(code, arguments);
            return Ok(judge(Subject::Builtin(tool), &planned.plan, call));
        }
        if self.config.has_builtin_tools
            && let Some(builtin) = BuiltinTool::from_name(tool)
        {
            if let Some(reason) = catalog::exclusion_reason(&self.config, [tool, tool], None) {
                return Err(hidden_tool(tool, &reason));
            }
            let planned = self.plan_builtin(builtin, arguments);
            return Ok(judge(Subject::Builtin(tool), &planned.plan, call));
        }
        examine_server_tool(self, tool, call, judge)
    }
}

fn examine_server_tool<T>(
    planner: &Planner,
    tool: &str,
    call: RuleInputs<'_>,
    judge: impl FnOnce(Subject<'_>, &Plan, RuleInputs<'_>) -> T,
) -> Result<T, Decision> {
    let Some(PrefixMatch {
        server_id,
        upstream_name,
    }) = longest_prefix(tool, &planner.config.servers)
    else {
        return Err(unknown_tool(tool));
    };
    let server = &planner.config.servers[server_id];

    let traffic = Traffic::from_name(upstream_name);
    let is_tool = traffic == Traffic::Tool;
    let exposed = if is_tool {
        catalog::sanitize_name(tool)
    } else {
        catalog::sanitize_name(&server.prefix) + upstream_name
    };
    let unrenamed = format!("{}{upstream_name}", server.prefix);
    let server_tool = is_tool.then_some((server, upstream_name));
    if let Some(reason) =
        catalog::exclusion_reason(&planner.config, [&exposed, &unrenamed], server_tool)
    {
        return Err(hidden_tool(tool, &reason));
    }

    let subject = Subject::Upstream {
        traffic,
        exposed_name: &exposed,
        default_name: &unrenamed,
        upstream_name,
        server: &planner.servers[server_id].policy,
    };
    let params = Object::or_empty(Some(call.arguments));
    if upstream_name == READ_RESOURCES {
        let plan = planner.plan_resource(server_id, &params.string("uri").unwrap_or_default());
        return Ok(judge(subject, &plan, call));
    }
    if upstream_name == GET_PROMPTS
        && let Some(name) = params.string("name")
        && let Some(prompt) = name.strip_prefix(&catalog::sanitize_name(&server.prefix))
    {
        let arguments = &as_forwarded(call.arguments, GET_PROMPTS, prompt);
        let call = RuleInputs { arguments, ..call };
        return Ok(judge(subject, &Plan::default(), call));
    }
    let plan = plan_paths(planner, server_id, upstream_name, call.arguments);
    Ok(judge(subject, &plan, call))
}

/// For a read of a resource whose URI is qualified by a server's name, the params as that server
/// would get them.
fn with_upstream_uri(tool: &str, arguments: &Raw, servers: &ByServer<Server>) -> Option<Raw> {
    if !tool.ends_with(READ_RESOURCES) {
        return None;
    }
    let params = Object::new(arguments)?;
    let (_server_id, uri) = catalog::parse_qualified_uri(&params.string("uri")?, servers)?;
    Some(as_forwarded(arguments, READ_RESOURCES, &uri))
}

struct PrefixMatch<'a> {
    server_id: ServerId,
    /// The tool's name without the prefix, as the server knows it.
    upstream_name: &'a str,
}

/// Finds the server with the longest prefix that `tool` begins with.
fn longest_prefix<'a>(tool: &'a str, servers: &ByServer<Server>) -> Option<PrefixMatch<'a>> {
    let matches = servers.with_ids().filter_map(|(server_id, server)| {
        let upstream_name = tool
            .strip_prefix(&server.prefix)
            .or_else(|| tool.strip_prefix(&catalog::sanitize_name(&server.prefix)))?;
        Some(PrefixMatch {
            server_id,
            upstream_name,
        })
    });
    matches.min_by_key(|found| found.upstream_name.len())
}

fn hidden_tool(tool: &str, reason: &str) -> Decision {
    deny_tool(format!("`{tool}` is hidden: {reason}"))
}

fn unknown_tool(tool: &str) -> Decision {
    let hint = suggestion(tool, BuiltinTool::ALL.map(BuiltinTool::name));
    deny_tool(format!("there is no tool `{tool}`{hint}"))
}

fn deny_tool(reason: String) -> Decision {
    Decision::deny(Check::Tools, reason, "see `ravenclaws mcp list`")
}
