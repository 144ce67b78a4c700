//! An entry for each kind of denial and of note. A new kind does not compile until it has one.

use ravenclaws_jail::Violation;
use ravenclaws_protocol::Check;
use serde_json::json;

use super::Entry::{self, Exempt};
use super::Remedy::{Call, Flags};
use super::{call, script, shell};

const DEVELOPER: &str = "extends = 'developer'\n";
const READ_ONLY: &str = "extends = 'read-only'\n";
const TOKEN_FILE: &str = "echo 'api_token: k9Qz7Lm2Xw4Rt8Vb6Ny3' > secrets.yaml";

const ALLOWS: Entry = Exempt("it only allows");
const IN_THE_CALL: Entry =
    Exempt("the fix is to make another call, and no setting has a part in it");
const BROKEN: Entry = Exempt("something outside the config is broken, and the fix is to mend it");
const NO_RECEIVER: Entry = Exempt("the fix is to start a receiver, as the tests in loopback/ do");
const INFORMS: Entry = Exempt("it tells of a limit of the jail, and has no fix");
const OWN_ADDRESS: Entry =
    Exempt("it names our own connection or listener, which no call is to reach");
const WITH_GIT: Entry = Exempt("it needs git, so tests/interop/test_fixes.py follows its fix");

/// Defines the table of an enum, and a function that names a variant and so must know them all.
macro_rules! table {
    ($table:ident, $name_of:ident, $enum:ident { $($variant:ident => $entry:expr,)* }) => {
        pub fn $table() -> Vec<(&'static str, Entry)> {
            vec![$((stringify!($variant), $entry.into()),)*]
        }

        #[allow(dead_code, reason = "it may be there only for the compiler's check")]
        pub fn $name_of(kind: &$enum) -> &'static str {
            match kind {
                $($enum::$variant { .. } => stringify!($variant),)*
            }
        }
    };
}

impl<const N: usize> From<[super::Example; N]> for Entry {
    fn from(examples: [super::Example; N]) -> Self {
        Self::Examples(examples.into())
    }
}

fn developer(more: &str) -> String {
    format!("{DEVELOPER}{more}")
}

table! { checks, name_of_check, Check {
    AllowedPaths => [
        call(READ_ONLY, "read_file", json!({"path": "../outside/a"})).learnt(),
        call(DEVELOPER, "list_directory", json!({"path": "../outside"})).learnt(),
        call(DEVELOPER, "write_file", json!({"path": "../outside/new/a", "content": ""})).learnt(),
        shell(DEVELOPER, "cat ../outside/a | tail").learnt(),
        shell(DEVELOPER, "echo a > ../outside/new").learnt(),
        shell(DEVELOPER, "rm ../outside/a").learnt(),
        shell(READ_ONLY, "echo a > new").learnt(),
        shell(&developer("security.read_only_paths = ['README.md']"), "echo a > README.md").learnt(),
        shell(DEVELOPER, "cat ../other/.git/HEAD").with_setup("mkdir -p ../other/.git; touch ../other/.git/HEAD").learnt(),
    ],
    DeniedPaths => [shell(&developer("security.denied_paths = ['*.md']"), "cat README.md")],
    ProtectedFiles => [
        shell(DEVELOPER, "echo {} > .mcp.json"),
        call(DEVELOPER, "write_file", json!({"path": ".vscode/tasks.json", "content": "{}"})),
        call(DEVELOPER, "write_file", json!({"path": ".git/hooks/pre-commit", "content": ""})),
    ],
    SecretFiles => [
        call(DEVELOPER, "read_file", json!({"path": ".env"})),
        shell(DEVELOPER, "cat .env"),
        shell(DEVELOPER, "echo A=1 >> .env"),
    ],
    Workdir => Exempt("it needs a start in the home folder, where config.rs tries the flag"),
    AllowedDomains => [
        call(&developer("security.allowed_domains = ['docs.test']"), "web_fetch", json!({"url": "http://$SITE/"})).learnt(),
    ],
    Requests => [
        shell(
            &developer("security.allowed_domains = ['$SITE']\n[[requests]]\nhost = '$SITE'\neffect = 'deny'"),
            "exec 3<>/dev/tcp/127.0.0.1/$PORT; printf 'GET / HTTP/1.0\\r\\nHost: $SITE\\r\\n\\r\\n' >&3; head -1 <&3 | grep 200",
        ),
    ],
    Sending => [
        shell(DEVELOPER, "git push || true"),
        shell(&developer("security.sandbox_enabled = false"), "PATH=. cargo publish || true"),
    ],
    Sources => Exempt("it needs a code host; test_credentials.py runs `trust`, and the fetch passes"),
    Credentials => Exempt("it stops a program that gives a credential, which test_credentials.py tries"),
    AllowedShellCommands => [
        shell(READ_ONLY, "tac README.md").learnt(),
        shell(READ_ONLY, "'./my tool'").with_setup("cp /bin/true 'my tool'"),
        shell(READ_ONLY, "$ROOT/outside/tool").with_setup("cp /bin/true ../outside/tool").learnt(),
        shell("extends = 'read-only'\nsecurity.allowed_shell_commands = ['factor 2']", "factor 3"),
    ],
    DeniedShellCommands => [shell(&developer("security.denied_shell_commands = ['tac']"), "tac README.md")],
    RequireApproval => [
        shell(DEVELOPER, "true").with_flags(&["--require-approval"]).fixed_by("start without --require-approval", Flags(&[])),
    ],
    ShellSyntax => [
        shell(READ_ONLY, "$PROGRAM README.md").fixed_by_command("with literal words", "cat README.md"),
        shell(READ_ONLY, "cat 'README.md").fixed_by_command("correct the command", "cat 'README.md'"),
    ],
    Allowlists => ALLOWS,
    AutoApprove => [call("$SERVER", "s__echo", json!({})).learnt()],
    ReadingCalls => Exempt("its fix is that of AutoApprove, and reading_calls.rs tries it"),
    AllowSampling => Exempt("the server is denied and not the call; questions.rs tries the setting"),
    Approvals => Exempt("a person has said no, or nothing"),
    SelfApproval => Exempt("it needs a remote principal; principals.rs has the owner answer"),
    DataFlow => [
        call(&developer("security.allowed_domains = ['*', '$SITE']\n[data_flow]\nmode = 'deny'\noutside_paths = ['README.md']"), "web_fetch", json!({"url": "http://$SITE/"}))
            .after("shell", json!({"command": "cat README.md"})),
    ],
    ToolHooks => Exempt("the user's own hook says what to do"),
    Pins => Exempt("the user must first review the difference, as pins.rs does"),
    Paused => [shell(DEVELOPER, "true").with_setup("$BINARY pause")],
    RateLimit => [
        shell(&developer("[[tool_hooks]]\nhook = 'rate_limit'\ntargets = ['shell']\ncalls = 1"), "true")
            .after("shell", json!({"command": "true"})),
    ],
    Limits => [
        shell(&developer("limits.command_kb = 1"), &format!(": {}", "a".repeat(2000))),
        shell(&developer("limits.command_depth = 2"), ": $(: $(: $(:)))"),
    ],
    Tools => [
        call(READ_ONLY, "write_file", json!({"path": "new", "content": ""})).fixed_by("start with --allow-write", Flags(&["--allow-write"])),
    ],
    Arguments => [
        call(READ_ONLY, "read_file", json!({"file": "README.md"})).fixed_by("follow the tool's input schema", Call(json!({"path": "README.md"}))),
    ],
    Input => IN_THE_CALL,
    Read => IN_THE_CALL,
    Protocol => IN_THE_CALL,
    Client => Exempt("the fix is to use another client"),
    McpServers => BROKEN,
    Docker => Exempt("it stops a server's start and not a call; containers.rs tries its fixes"),
    Shell => BROKEN,
    Sandbox => BROKEN,
    Audit => BROKEN,
    State => BROKEN,
    Http => OWN_ADDRESS,
    Console => OWN_ADDRESS,
    Oauth => OWN_ADDRESS,
    Llm => OWN_ADDRESS,
    Telemetry => OWN_ADDRESS,
    Unknown => Exempt("only a later version records it"),
}}

table! { violations, name_of_violation, Violation {
    Refused => [
        script(DEVELOPER, "sed -i s/a/b/ .vscode/settings.json")
            .with_setup("mkdir .vscode; echo a > .vscode/settings.json"),
        script(DEVELOPER, "cat ../outside/a").learnt(),
        script(DEVELOPER, "cat ../outside/a 2>&1 | tail").learnt(),
        // This one needs Linux 6.15, which tells how another's child has ended.
        script(DEVELOPER, "cat ../outside/a 2>/dev/null | tail; true").learnt(),
        script(DEVELOPER, "echo a >> ../outside/a").learnt(),
        script(DEVELOPER, "mktemp -p ../outside").learnt(),
        script(DEVELOPER, "mkdir -p ../outside/new/b").learnt(),
        script(DEVELOPER, "sed -i s/a/b/ ../outside/a").given("security.read_only_paths = ['../outside']").learnt(),
        script(DEVELOPER, "../outside/tool 2>&1 | tail").with_setup("cp /bin/true ../outside/tool").learnt(),
        script(DEVELOPER, "env ../outside/tool").with_setup("cp /bin/true ../outside/tool").learnt(),
        shell(DEVELOPER, "../outside/tool").with_setup("cp /bin/true ../outside/tool").learnt(),
        script(DEVELOPER, "cat ../other/.git/HEAD").with_setup("mkdir -p ../other/.git; touch ../other/.git/HEAD").learnt(),
        script(READ_ONLY, "mktemp -p .").given("security.allowed_shell_commands = ['bash', 'mktemp']"),
        script(DEVELOPER, "echo {} > .mcp.json"),
        script(DEVELOPER, "echo b > new; mv new .husky/pre-commit").with_setup("mkdir .husky; echo a > .husky/pre-commit"),
        script(DEVELOPER, "echo A=1 >> .env"),
        script(DEVELOPER, "cp .env /dev/null"),
    ],
    AncestorListing => [script(DEVELOPER, "ls ../outside").given("security.read_only_paths = ['../outside/a']").learnt()],
    Hidden => [
        script(DEVELOPER, "grep -q . key.p12").with_setup("echo hush > key.p12"),
        script(DEVELOPER, "grep -q . README.md").given("security.denied_paths = ['*.md']"),
    ],
    StandIns => [shell(DEVELOPER, "source .env")],
    Settings => [
        script(DEVELOPER, "grep -q k9Qz secrets.yaml").with_setup(TOKEN_FILE),
    ],
    Credentials => [
        script(DEVELOPER, "cp .npmrc copy").with_setup("echo //r.test/:_authToken=k9Qz7Lm2Xw4Rt8Vb6Ny3 > .npmrc"),
    ],
    KeyIntoTests => WITH_GIT,
    Withheld => WITH_GIT,
    OwnFileIgnored => WITH_GIT,
    StandInInMessage => IN_THE_CALL,
    NotWritten => [
        shell(DEVELOPER, "cat secrets.yaml > copy").with_setup(TOKEN_FILE).fixed_by_command("stand-in", "cut -d: -f1 secrets.yaml > copy"),
    ],
    StandInLeft => IN_THE_CALL,
    Move => INFORMS,
    Checkout => WITH_GIT,
    CheckoutUndone => WITH_GIT,
    Unchanged => [
        script(DEVELOPER, "echo b > .husky/_/h").with_setup("mkdir -p .husky/_; echo a > .husky/_/h"),
    ],
    HomeLink => [
        script(&developer("security.allowed_paths = ['~/data']"), "rm -r ~/data")
            .with_setup("mkdir ../home/data; touch ../home/data/a")
            .fixed_by_command("full path", "rm $ROOT/home/data/a"),
        script(&developer("security.allowed_paths = ['~/a']"), "echo b > ~/b; mv ~/b ~/a")
            .with_setup("touch ../home/a")
            .fixed_by_command("full path", "echo b > $ROOT/home/a"),
    ],
    OwnFileKept => INFORMS,
    OwnFileSkipped => INFORMS,
    Skipped => WITH_GIT,
    Repository => WITH_GIT,
    GitFile => WITH_GIT,
    Copy => [script(DEVELOPER, "exec 3< key.p12 4> copy.tar").with_setup("echo hush > key.p12")],
    RebaseSteps => INFORMS,
    CommandLine => INFORMS,
    SharedMemory => [
        script(DEVELOPER, "echo a > /dev/shm/a && ls /dev/shm/a").fixed_by_command("$TMPDIR", "echo a > $TMPDIR/a && ls $TMPDIR/a"),
    ],
    Untraced => BROKEN,
    SharedFile => [
        script(DEVELOPER, "echo b > node_modules/kit/a")
            .with_setup("mkdir -p node_modules/kit; ln ../outside/a node_modules/kit/a")
            .fixed_by_command("`sed -i`", "sed -i s/a/b/ node_modules/kit/a"),
    ],
    NotKept => [script(DEVELOPER, "echo > large").with_setup("head -c 3000000 /dev/urandom > large").given("undo.max_mb = 1")],
    Limit => [
        script(DEVELOPER, "head -c 3000000 /dev/zero > large").given("limits.file_mb = 1"),
        script(DEVELOPER, "paste $(yes README.md | head -100) 2>&1 | tail").given("limits.open_files = 64"),
        script(DEVELOPER, "for n in {1..40}; do sleep 2 & done; wait").given("limits.processes = 20"),
    ],
    Socket => [shell(DEVELOPER, "./probe unix ../outside/service.sock | tail").with_setup("cc -pthread $FIXTURES/probe.c -o probe")],
    Listener => Exempt("no call fails; network.rs tries the setting"),
    ClosedPort => Exempt("the fix is to start a server, as the tests in loopback/ do"),
    Datagram => NO_RECEIVER,
    DatagramRoute => NO_RECEIVER,
    Network => [
        script(DEVELOPER, ": > /dev/tcp/127.0.0.1/$PORT").learnt(),
        script(DEVELOPER, "(: > /dev/tcp/127.0.0.1/$PORT) 2>&1 | tail").learnt(),
    ],
}}
