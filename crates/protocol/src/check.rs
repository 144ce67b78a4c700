//! The built-in checks that can decide a call.

use std::fmt;

/// Declares [`Check`] with one line for each check, so that a variant and its name cannot drift apart.
macro_rules! checks {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// One of our own checks, as opposed to a rule that the user wrote.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Check {
            $($(#[$doc])* $variant,)*
        }

        impl Check {
            /// The name that users see after `Rule:`, and that the log records.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The check with this name, if this version has one.
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

checks! {
    /// A path lies outside every grant.
    AllowedPaths = "allowed_paths",
    /// A path is denied by the user.
    DeniedPaths = "denied_paths",
    /// A file that is run or obeyed outside the jail would be changed.
    ProtectedFiles = "protected_files",
    /// A file holds secrets.
    SecretFiles = "secret_files",
    /// No workdir was chosen, and the current folder is too wide to be one.
    Workdir = "workdir",
    /// A host is not on the allowlist.
    AllowedDomains = "allowed_domains",
    /// An entry of `[[requests]]` matches.
    Requests = "requests",
    /// A request is a download, or else would push or publish.
    Sending = "sending",
    /// A remote or a registry of the project has not been recorded, or is used by a hook.
    Sources = "sources",
    /// A program of the user's own gives a credential.
    Credentials = "credentials",
    /// A program is not on the allowlist.
    AllowedShellCommands = "allowed_shell_commands",
    /// A command is denied by the user or a preset.
    DeniedShellCommands = "denied_shell_commands",
    /// The user wants to be asked about a command or a tool.
    RequireApproval = "require_approval",
    /// A command is written so that its programs cannot be told.
    ShellSyntax = "shell_syntax",
    /// All that a call needs is on the allowlists.
    Allowlists = "allowlists",
    /// A server's tool is, or is not, approved in advance.
    AutoApprove = "auto_approve",
    /// A server's profile says that this call only reads.
    ReadingCalls = "reading_calls",
    /// A server wants to use the client's model.
    AllowSampling = "allow_sampling",
    /// A person answered, or failed to answer, a question.
    Approvals = "approvals",
    /// A call would answer its own question.
    SelfApproval = "self_approval",
    /// Private data could leave after untrusted content was read.
    DataFlow = "data_flow",
    /// One of the user's hooks stopped the call.
    ToolHooks = "tool_hooks",
    /// A tool or package differs from its pin.
    Pins = "pins",
    /// The user has paused all calls.
    Paused = "paused",
    /// A principal makes too many calls.
    RateLimit = "rate_limit",
    /// A call is larger than a limit allows.
    Limits = "limits",
    /// A tool is hidden or does not exist.
    Tools = "tools",
    /// The arguments do not fit the tool's schema.
    Arguments = "arguments",
    /// A line of a batch cannot be read.
    Input = "input",
    /// Code mode's `read` was asked to run a tool that does more than inspect.
    Read = "read",
    /// A message follows from a call that was allowed, or breaks the protocol.
    Protocol = "protocol",
    /// The client cannot answer a server's question.
    Client = "client",
    /// A server is, or is not, in the config.
    McpServers = "mcp.servers",
    /// A container's flags cannot be held to the policy.
    Docker = "docker",
    /// No shell can be found.
    Shell = "shell",
    /// The jail cannot be applied.
    Sandbox = "sandbox",
    /// The log cannot be written.
    Audit = "audit",
    /// The state folder or the shared store cannot be used, or would be reached.
    State = "state",
    /// Our own HTTP front.
    Http = "http",
    /// Our own console.
    Console = "console",
    /// A login to a server.
    Oauth = "oauth",
    /// The agent's model provider.
    Llm = "llm",
    /// The telemetry collector.
    Telemetry = "telemetry",
    /// A check that a later version recorded in the log.
    Unknown = "unknown",
}

impl Check {
    /// Whether this check refuses only because something is missing from an allowlist.
    pub fn is_allowlist(self) -> bool {
        matches!(
            self,
            Self::AllowedPaths | Self::AllowedDomains | Self::AllowedShellCommands
        )
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
