//! Decisions on requests to public hosts. Nothing here opens a socket.

use Effect::{Allow, Ask, Deny};

use super::*;

const REMOTE: &str = "https://git.acme.test/team/app.git";

fn policy(rules: Vec<RequestRule>) -> RequestPolicy {
    let source = |kind, url: &str| Source::new(kind, &url.parse().unwrap()).unwrap();
    RequestPolicy {
        rules,
        sources: vec![
            source(SourceKind::Remote, REMOTE),
            source(SourceKind::Registry, "https://npm.acme.test/"),
        ],
        registry_hosts: vec![HostPattern::parse("files.pythonhosted.org").unwrap()],
        watches_public_hosts: true,
        push: None,
        publish: None,
    }
}

fn rule(host: &str, methods: &[&str], paths: &[&str], effect: Effect) -> RequestRule {
    RequestRule {
        host: HostPattern::parse(host).unwrap(),
        methods: methods.iter().map(ToString::to_string).collect(),
        paths: paths
            .iter()
            .map(|path| RequestPathPattern::new(path).unwrap())
            .collect(),
        effect,
        label: "a rule".into(),
    }
}

fn request(line: &str) -> HttpRequest {
    let (method, url) = line.split_once(' ').unwrap();
    HttpRequest::new(method, url.parse().unwrap()).unwrap()
}

fn effect_of(policy: &RequestPolicy, line: &str, body: &str) -> Effect {
    let body = RequestBody::Whole(body.as_bytes());
    policy.decide(&request(line), body, Sender::Other).effect
}

#[rustfmt::skip]
const BUILT_IN: &[(&str, &str, Effect)] = &[
    ("GET https://registry.npmjs.org/left-pad", "", Allow),
    ("GET https://registry.npmjs.org/left-pad", "data", Ask),
    ("GET https://registry.npmjs.org/left-pad?_method=put", "", Ask),
    ("PUT https://registry.npmjs.org/left-pad", "{}", Ask),
    ("DELETE https://npm.acme.test/left-pad/-rev/1", "", Ask),
    ("POST https://registry.npmjs.org/-/npm/v1/security/advisories/bulk", "{}", Allow),
    ("PUT https://registry.npmjs.org/-/npm/v1/security/advisories/bulk", "{}", Ask),
    ("POST https://pypi.org/legacy/;/-/npm/v1/security/audits/..%2F..", "x", Ask),
    ("POST https://upload.pypi.org/legacy/", "x", Ask),
    ("PUT https://files.pythonhosted.org/x", "x", Ask),
    ("PUT https://crates.io/api/v1/crates/new", "x", Ask),
    ("GET https://github.com/a/b.git/info/refs?service=git-receive-pack", "", Allow),
    ("POST https://github.com/a/b.git/git-upload-pack", "x", Allow),
    ("POST https://github.com/a/b.git/git-receive-pack", "0000", Allow),
    ("POST https://github.com/a/b.git/git-receive-pack", "0000PACK", Ask),
    ("post https://github.com/a/b.git/GIT-receive%2dpack/", "x", Ask),
    ("POST https://github.com/a/b.git/info/lfs/objects/batch", r#"{"operation":"download"}"#, Allow),
    ("POST https://github.com/a/b.git/info/lfs/objects/batch", r#"{"operation":"upload"}"#, Ask),
    ("PUT https://git.acme.test/team/app.git/refs/heads/main", "x", Ask),
    ("POST https://git.acme.test/api/v4/projects/7/issues", "{}", Allow),
    ("POST https://git.acme.test/api/v4/projects/team%2Fapp/repository/commits", "{}", Ask),
    ("POST https://api.github.com/repos/a/b/issues", "{}", Allow),
    ("PUT https://api.github.com/repos/a/b/contents/README.md", "{}", Ask),
    ("POST https://api.github.com/repos/a/b/releases", "{}", Ask),
    ("PUT https://api.github.com/repos/a/b/pulls/1/update-branch", "", Ask),
    ("POST https://api.github.com/repos/a/b/branches/main/rename", "{}", Ask),
    ("DELETE https://api.github.com/repos/a/b", "", Ask),
    ("POST https://api.github.com/graphql", r#"{"query":"query{viewer{login}}"}"#, Allow),
    ("POST https://api.github.com/graphql", r#"{"query":"mutation{createPullRequest}"}"#, Allow),
    ("POST https://api.github.com/graphql", r#"{"query":"mutation{\u0075pdateRef}"}"#, Ask),
    ("POST https://api.example.com/orders", "{}", Allow),
];

#[test]
fn pushes_and_uploads_ask_and_downloads_do_not() {
    let policy = policy(Vec::new());
    for (line, body, expected) in BUILT_IN {
        assert_eq!(effect_of(&policy, line, body), *expected, "{line} {body}");
    }
}

#[test]
fn a_package_tool_uploads_nowhere_unasked() {
    let upload = request("PUT https://other.example.com/left-pad");
    for (command, expected) in [
        ("npm publish", Ask),
        ("python3 -m twine upload", Ask),
        (
            "/usr/bin/java -Dclassworlds.conf=/etc/m2.conf Launcher deploy",
            Ask,
        ),
        ("curl https://other.example.com/npm", Allow),
    ] {
        let words: Vec<String> = command.split(' ').map(String::from).collect();
        let decision = policy(Vec::new()).decide(&upload, RequestBody::Unknown, Sender::of(&words));
        assert_eq!(decision.effect, expected, "{command}");
    }
}

#[test]
fn deny_beats_ask_beats_allow_and_any_rule_replaces_the_built_in_question() {
    let policy = policy(vec![
        rule("npm.acme.test", &["DELETE"], &[], Deny),
        rule("npm.acme.test", &[], &["/secret/**"], Ask),
        rule(
            "npm.acme.test",
            &["PUT", "DELETE"],
            &["/kit", "/secret"],
            Allow,
        ),
    ]);
    for (line, expected) in [
        ("PUT https://npm.acme.test/kit", Allow),
        ("PUT https://npm.acme.test/kit?_method=DELETE", Deny),
        ("PUT https://npm.acme.test/KIT", Ask),
        ("PUT https://npm.acme.test/secret", Ask),
        ("GET https://npm.acme.test/kit/../Secret/x", Ask),
        ("delete https://npm.acme.test/kit", Deny),
    ] {
        assert_eq!(effect_of(&policy, line, ""), expected, "{line}");
    }
}

#[test]
fn what_cannot_be_inspected_passes_only_where_the_whole_host_is_allowed() {
    let to = request("GET https://npm.acme.test/").to;
    for (rules, expected) in [
        (vec![], Ask),
        (vec![rule("npm.acme.test", &["GET"], &[], Allow)], Ask),
        (vec![rule("npm.acme.test", &[], &[], Allow)], Allow),
        (vec![rule("*.acme.test", &["PUT"], &[], Deny)], Deny),
    ] {
        let decision = policy(rules).decide_uninspected(&to, Sender::Other, "it is not HTTP");
        assert_eq!(decision.effect, expected);
    }
}

#[test]
fn a_remote_holds_only_what_git_asks_of_that_repository() {
    let policy = policy(Vec::new());
    for (path, is_inside) in [
        ("team/app.git/info/refs", true),
        ("team/app/git-upload-pack", true),
        ("team/app.git/info/lfs/objects/batch", true),
        ("team/app/settings", false),
        ("team/app/sub.git/info/refs", false),
        ("team/app2.git/info/refs", false),
        ("team/app.git/objects/..%2F..%2Fother.git/info/refs", false),
        ("team/app.git/../other.git/info/refs", false),
    ] {
        let request = request(&format!("GET https://git.acme.test/{path}"));
        assert_eq!(policy.source_of(&request).is_some(), is_inside, "{path}");
    }
}
