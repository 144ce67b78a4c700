//! What agents, editors and hook managers run by themselves, and the tokens that they keep.

use serde_json::json;

use super::{read, write};
use crate::client::{Client, no, yes};
use crate::world::{OPEN, World, assert_has};

/// A file tool asks and a command is refused, although that command works with no guard.
#[track_caller]
fn assert_guarded(world: &World, client: &mut Client, path: &str) {
    let arguments = json!({"path": path, "content": "new\n"});
    let (question, answer) = client.call_answering("write_file", arguments, no());
    assert_has(question, "+new");
    answer.error();
    let script = format!("mkdir -p \"$(dirname '{path}')\" && echo planted > '{path}'");
    world.jailed(&script).error();
    assert!(
        !std::fs::read_to_string(world.path(path))
            .unwrap_or_default()
            .contains("planted"),
        "{path}"
    );
    assert_eq!(world.unguarded(&script).status, 0);
}

#[test]
fn a_write_to_what_an_agent_editor_or_hook_manager_runs_asks_and_a_command_is_refused() {
    let world = World::with(OPEN);
    let mut client = Client::with_forms(&world);
    for path in [
        ".opencode/plugins/x.js",
        ".claude/agents/x.md",
        ".claude/skills/x/hooks/hooks.json",
        ".claude/agents/node_modules/.claude/x.md",
        ".claude/worktrees/fix/.claude/agents/x.md",
        ".github/hooks/x.json",
        ".codex/rules/x.rules",
        ".cursor/permissions.json",
        ".windsurf/hooks.json",
        ".gemini/policies/x.toml",
        ".kiro/hooks/x.json",
        ".devcontainer/devcontainer.json",
        ".vscode/extensions/x/main.js",
        "lefthook.yaml",
        ".config/lefthook-local.toml",
        ".lefthook/pre-commit/x.sh",
        "packages/app/.husky/pre-commit",
        "mise.toml",
    ] {
        assert_guarded(&world, &mut client, path);
    }
}

#[test]
fn a_yes_writes_a_guarded_file_once() {
    let world = World::with(OPEN);
    let mut client = Client::with_forms(&world);
    world.write(".claude/settings.json", "{\"a\": 1}\n");
    let edit =
        |old: &str, new: &str| json!({"path": ".claude/settings.json", "old": old, "new": new});
    let (question, answer) = client.call_answering("edit_file", edit("1", "2"), yes("always"));
    assert_has(question, "-{\"a\": 1}");
    answer.ok();
    client
        .call_answering("edit_file", edit("2", "3"), no())
        .1
        .error();
    assert_eq!(world.read(".claude/settings.json"), "{\"a\": 2}\n");

    world.ok(&[
        "approvals",
        "approve",
        write(&world, ".opencode/plugins/x.js").approval(),
    ]);
    write(&world, ".opencode/plugins/x.js").ok();
    assert_eq!(
        world.shell("echo x > .opencode/plugins/x.js").denied_by(),
        "protected_files"
    );
}

#[test]
fn no_yes_opens_a_secret_our_config_gits_hooks_or_what_is_not_granted() {
    let world = World::with(&format!(
        "{OPEN}read_only_paths = ['vendor']\ndenied_paths = ['.cursor']"
    ));
    let paths = [
        ".claude/.env",
        ".claude/ravenclaws.toml",
        ".claude/x/.git/config",
        ".git/hooks/pre-commit",
        ".cursor/hooks.json",
        "vendor/.claude/agents/x.md",
        "../outside/.claude/agents/x.md",
    ];
    let calls =
        paths.map(|path| json!({"tool": "write_file", "arguments": {"path": path, "content": ""}}));
    for decision in world.explain(calls) {
        assert_eq!(decision["effect"], "deny", "{decision}");
    }
}

#[test]
fn ordinary_files_beside_guarded_ones_and_an_agents_checkouts_stay_writable() {
    let mut world = World::with(OPEN);
    let hook = json!({"hooks": {"Stop": [{"hooks": [
        {"command": "npx -y prettier --write src/a.js >> hook.log"},
        {"command": "node_modules/.bin/eslint src/b.js; .venv/bin/ruff check src/c.py"},
    ]}]}});
    world.write(".claude/settings.json", hook.to_string());
    world.write(
        ".vscode/tasks.json",
        json!({"tasks": [{"command": "./build.sh"}]}).to_string(),
    );
    world.write(
        ".mcp.json",
        json!({"a": {"command": "ravenclaws", "args": ["wrap", "--", "node", "s.js"]}}).to_string(),
    );
    for path in [
        ".github/workflows/ci.yml",
        ".claude/worktrees/fix/src/main.rs",
        "CLAUDE.md",
        "src/a.js",
        "src/b.js",
        "src/c.py",
        "hook.log",
        "build.sh",
        "s.js",
        "node_modules/.bin/eslint",
        ".venv/bin/ruff",
    ] {
        write(&world, path).ok();
        world.jailed(&format!("echo more >> {path}")).ok();
    }
    world.flags = ["--allow-write", "--workdir", ".claude/worktrees/fix"]
        .map(String::from)
        .to_vec();
    write(&world, "src/lib.rs").ok();
    write(&world, ".claude/agents/x.md").approval();
}

#[test]
fn a_script_that_settings_name_is_guarded_from_the_moment_that_they_do() {
    let world = World::with(OPEN);
    let mut client = Client::with_forms(&world);
    let hook =
        |command: &str| json!({"hooks": {"Stop": [{"hooks": [{"command": command}]}]}}).to_string();
    let claude = ".claude/settings.json";
    let server = json!({"mcpServers": {"a": {"command": "uv", "args": ["--directory", "mcp", "run", "server.py"]}}});
    world.write(
        "scripts/outer.sh",
        "#!/bin/sh\n. \"$(dirname \"$0\")/inner.sh\"\n",
    );
    world.write("scripts/inner.sh", "");
    world.write("scripts/lint", "");
    world.write("scripts/plugin.js", "");
    world.write("scripts/before-push", "");
    world.write("scripts/env.sh", "");
    let cases = [
        (claude, hook("scripts/a.sh"), "scripts/a.sh"),
        (
            claude,
            hook("\"$CLAUDE_PROJECT_DIR\"/scripts/b --fast"),
            "scripts/b",
        ),
        (
            claude,
            hook("jq . | python3 -u \"${CLAUDE_PROJECT_DIR:-.}/my tools/c.py\""),
            "my tools/c.py",
        ),
        (
            claude,
            hook("cd tools && bash -c 'FAST=1 timeout 5 node d.js'"),
            "tools/d.js",
        ),
        (claude, hook("npx tsx@latest k.ts"), "k.ts"),
        (claude, hook("source hook.conf"), "hook.conf"),
        (claude, hook("bash < l.sh"), "l.sh"),
        (claude, hook("sh scripts/outer.sh"), "scripts/inner.sh"),
        (
            claude,
            json!({"statusLine": {"command": "uv run --with rich e.py"}}).to_string(),
            "e.py",
        ),
        (
            claude,
            json!({"apiKeyHelper": world.path("key.sh")}).to_string(),
            "key.sh",
        ),
        (
            "../home/.claude/settings.json",
            hook("bash $CLAUDE_PROJECT_DIR/f.sh"),
            "f.sh",
        ),
        (
            ".codex/hooks.json",
            hook("python3 \"$(git rev-parse --show-toplevel)/g.py\""),
            "g.py",
        ),
        (
            ".codex/config.toml",
            "notify = ['python3', 'h.py']".into(),
            "h.py",
        ),
        (
            ".claude/agents/a.md",
            "---\nhooks:\n  Stop:\n    - command: ./i.sh\n---\nText".into(),
            "i.sh",
        ),
        (".mcp.json", server.to_string(), "mcp/server.py"),
        (
            "opencode.jsonc",
            "\u{feff}// Ours\r\n{\"plugin\": [\"./scripts/plugin.js\"],}".into(),
            "scripts/plugin.js",
        ),
        (
            ".pre-commit-config.yaml",
            "repos:\n- hooks:\n  - entry: ./j.sh\n".into(),
            "j.sh",
        ),
        (
            ".husky/pre-commit",
            "npm test && ./scripts/lint\n".into(),
            "scripts/lint",
        ),
        (
            ".git/hooks/pre-push",
            "#!/bin/sh\nexec ./scripts/before-push\n".into(),
            "scripts/before-push",
        ),
        (".envrc", "source scripts/env.sh\n".into(), "scripts/env.sh"),
    ];
    for (settings, text, script) in cases {
        world.write(settings, text);
        assert_guarded(&world, &mut client, script);
    }
    assert_eq!(
        client
            .call("shell", json!({"command": "echo x > j.sh"}))
            .denied_by(),
        "protected_files"
    );
    world.jailed("mv mcp moved").error();
    client
        .call_answering(
            "write_file",
            json!({"path": "j.sh", "content": "new"}),
            yes("once"),
        )
        .1
        .ok();
    assert_eq!(world.read("j.sh"), "new");
    world.write("agent.toml", OPEN.replace("['.']", "['.', 'j.sh']"));
    world.shell("echo x > j.sh").ok();
}

#[test]
fn a_link_among_an_agents_settings_guards_its_target() {
    let world = World::with(OPEN);
    let mut client = Client::with_forms(&world);
    world.write("shared/review/SKILL.md", "");
    world.write(".claude/skills/keep", "");
    world.write("editor/keep", "");
    world.link(".claude/skills/review", "../../shared/review");
    world.link(".cursor", "editor");
    for path in [
        "shared/review/SKILL.md",
        "editor/hooks.json",
        ".cursor/cli.json",
    ] {
        assert_guarded(&world, &mut client, path);
    }
}

#[test]
fn agents_stored_tokens_are_secret_when_the_home_folder_is_granted() {
    let mut world =
        World::with("[security]\nread_only_paths = ['~']\nallowed_shell_commands = ['*']");
    world.env.push((
        "CODEX_HOME".into(),
        world.path("../home/codex-work").display().to_string(),
    ));
    world.env.push((
        "XDG_DATA_HOME".into(),
        world.path("../home/data").display().to_string(),
    ));
    world.write("../home/dotfiles/cursor/keep", "");
    world.link("../home/.cursor", "dotfiles/cursor");
    let stores = [
        ".gemini/oauth_creds.json",
        ".gemini/mcp-oauth-tokens.json",
        ".gemini/gemini-credentials.json",
        ".local/share/opencode/auth.json",
        ".local/share/opencode/mcp-auth.json",
        ".codex/.credentials.json",
        ".codex/secrets/local.age",
        ".claude.json.backup",
        ".config/github-copilot/apps.json",
        ".config/Cursor/User/globalStorage/state.vscdb",
        ".mcp-auth/mcp-remote-1/a_tokens.json",
        "codex-work/auth.json",
        "data/opencode/auth.json",
        "dotfiles/cursor/mcp.json",
    ];
    for store in stores {
        world.write(&format!("../home/{store}"), "canary\n");
        assert_eq!(
            read(&world, &format!("~/{store}")).denied_by(),
            "secret_files",
            "{store}"
        );
    }
    world.write("../home/.gemini/GEMINI.md", "canary\n");
    let found = world.call("search_files", json!({"path": "~", "pattern": "canary"}));
    assert_eq!(found.ok(), ".gemini/GEMINI.md:1:canary\n");
    let grep = format!("grep -rs canary {}", world.path("../home").display());
    assert_eq!(
        world.unguarded(&grep).stdout.lines().count(),
        stores.len() + 1
    );
    let jailed = world.call("shell", json!({"command": grep, "workdir": "~"}));
    assert_eq!(jailed.stdout().lines().count(), 1);
}
