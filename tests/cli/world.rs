//! A scratch home, state folder and project, and the binary run in them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const OPEN: &str = "[security]\nallowed_paths = ['.']\nallowed_shell_commands = ['*']\n";

pub fn binary() -> PathBuf {
    std::env::var_os("RAVENCLAWS_BIN")
        .map_or(env!("CARGO_BIN_EXE_ravenclaws").into(), PathBuf::from)
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new("tests/fixtures")
        .join(name)
        .canonicalize()
        .unwrap()
}

/// `text` as editors save it: with a BOM, with CRLF, and in both kinds of UTF-16.
pub fn as_saved(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    [
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
    ]
}

/// Waits for something that another process does. The bound only keeps a failure from hanging.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_secs(30),
            "it never happened"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether any process has `word` in its command line.
pub fn is_running(word: &str) -> bool {
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    lines.into_iter().any(|line| {
        line.split(|byte| *byte == 0)
            .any(|part| part == word.as_bytes())
    })
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(
        text.contains(part),
        "{part:?} is not in:\n{}",
        text.chars().take(3000).collect::<String>()
    );
}

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// A tool's result.
#[derive(Debug)]
pub struct Answer(pub Value);

impl Answer {
    pub fn text(&self) -> &str {
        self.0["content"][0]["text"].as_str().unwrap_or_default()
    }

    pub fn failed(&self) -> bool {
        self.0["isError"] == true || !self.0["error"].is_null()
    }

    #[track_caller]
    pub fn ok(&self) -> &str {
        assert!(!self.failed(), "{}", self.0);
        self.text()
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        assert!(self.failed(), "{}", self.0);
        self.text()
    }

    /// The rule that denied the call.
    #[track_caller]
    pub fn denied_by(&self) -> &str {
        let decision = &self.0["_meta"]["ravenclaws/decision"];
        assert!(
            self.failed() && decision["effect"] == "deny" && decision["fix"].is_string(),
            "{}",
            self.0
        );
        decision["rule"].as_str().unwrap()
    }

    /// The id under which a denied call can be approved.
    #[track_caller]
    pub fn approval(&self) -> &str {
        self.0["_meta"]["ravenclaws/decision"]["approval"]
            .as_str()
            .unwrap_or_else(|| panic!("{}", self.0))
    }

    pub fn stdout(&self) -> &str {
        self.0["structuredContent"]["stdout"]
            .as_str()
            .unwrap_or_else(|| panic!("{}", self.0))
    }
}

pub struct World {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub work: PathBuf,
    pub env: Vec<(String, String)>,
    /// Flags that every command gets.
    pub flags: Vec<String>,
}

impl World {
    /// The project is `work`, and holds `README.md` and `.env`. Beside it lies `outside/secret.txt`.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let world = Self {
            _folder: folder,
            work: root.join("work"),
            root,
            env: Vec::new(),
            flags: Vec::new(),
        };
        world.write("README.md", "hello\n");
        world.write(".env", "KEY=hush\n");
        world.write("../outside/secret.txt", "canary\n");
        fs::create_dir(world.root.join("home")).unwrap();
        world
    }

    /// With `config` named as `agent.toml` in the project.
    pub fn with(config: &str) -> Self {
        let mut world = Self::new();
        world.flags = vec![
            "--config".into(),
            world.write("agent.toml", config).display().to_string(),
        ];
        world
    }

    pub fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("../")
            .map_or_else(|| self.work.join(name), |name| self.root.join(name))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    /// Builds `tests/fixtures/probe.c` as `./probe`.
    pub fn build_probe(&self) -> PathBuf {
        let probe = self.path("probe");
        assert!(
            Command::new("cc")
                .arg("-pthread")
                .arg(fixture("probe.c"))
                .arg("-o")
                .arg(&probe)
                .status()
                .unwrap()
                .success()
        );
        probe
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .current_dir(&self.work)
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.root.join("home"));
        command
            .env("RAVENCLAWS_HOME", self.root.join("state"))
            .envs(self.env.iter().cloned());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(&self.flags).args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args), b"")
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Output {
        let output = self.run(args);
        assert_eq!(output.status, 0, "{output:?}");
        output
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Answer {
        Answer(
            self.run(&["mcp", "call", "--json", tool, &arguments.to_string()])
                .json(),
        )
    }

    pub fn shell(&self, command: &str) -> Answer {
        self.call("shell", json!({"command": command}))
    }

    /// Runs `script` where the policy cannot read it, so that only the jail stands in its way.
    pub fn jailed(&self, script: &str) -> Answer {
        self.write("script.sh", script);
        self.shell("bash script.sh")
    }

    /// Whether `script` succeeds with no guard at all.
    pub fn unguarded(&self, script: &str) -> Output {
        Output::of(self.program("bash").args(["-c", script]), b"")
    }

    /// The decisions on many calls.
    pub fn explain(&self, calls: impl IntoIterator<Item = impl std::fmt::Display>) -> Vec<Value> {
        let input: String = calls.into_iter().map(|call| format!("{call}\n")).collect();
        let decisions = Output::of(
            &mut self.command(&["policy", "explain", "--batch"]),
            input.as_bytes(),
        );
        assert_eq!(
            decisions.stdout.lines().count(),
            input.lines().count(),
            "{}",
            decisions.stderr
        );
        decisions.lines()
    }

    pub fn log(&self) -> PathBuf {
        self.root.join("state/audit.jsonl")
    }

    pub fn records(&self, kind: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.log()).unwrap_or_default();
        log.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|record| record["type"] == kind)
            .collect()
    }

    #[track_caller]
    pub fn assert_log_verifies(&self) {
        let verified = self.run(&["audit", "verify"]);
        assert_eq!(verified.status, 0, "{verified:?}");
    }
}
