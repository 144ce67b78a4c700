//! In the texts here, what is to be hidden stands between « and ».

use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ravenclaws_policy::paths::{Grant, PathRules};

use crate::{FileKind, GitOutput, KnownValues, MaskedFile, Screen, ScreenedStream, StandInKey};

const KEY_LINE: &str = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj";

fn key() -> StandInKey {
    StandInKey::try_from("5a".repeat(64)).unwrap()
}

/// The tokens are put together here, so that no scanner takes this file for a leak.
fn filled(marked: &str) -> String {
    let token = ["ghp", "Zq8Lw3Xn7Rt2Vb6Km9Pd4Hs1Jf5Gc0Ya8Ue3"].join("_");
    marked.replace("GHP", &token).replace("KEYLINE", KEY_LINE)
}

fn real(marked: &str) -> String {
    filled(marked).replace(['«', '»'], "")
}

fn shown(marked: &str) -> String {
    let mut text = String::new();
    for (index, part) in filled(marked).split(['«', '»']).enumerate() {
        match index % 2 {
            0 => text += part,
            _ => text += &key().stand_in_for(part),
        }
    }
    text
}

fn kind(name: &str) -> Option<&'static FileKind> {
    FileKind::of(&Path::new("/p").join(name))
}

fn view(name: &str, text: &str) -> String {
    let screen = Screen::of_shapes(key());
    String::from_utf8(MaskedFile::new(text.as_bytes(), kind(name), &screen).view()).unwrap()
}

fn restore(name: &str, old: &str, written: &str) -> Option<String> {
    let screen = Screen::of_shapes(key());
    let content = MaskedFile::new(old.as_bytes(), kind(name), &screen).restore(written.as_bytes());
    Some(String::from_utf8(content.ok()?).unwrap())
}

const SETTINGS: &[(&str, &str)] = &[
    (
        ".npmrc",
        "registry=https://r.test/\n//r.test/:_authToken=«abc123»\n//r.test/a/:_password=\"«cHc=»\"\n\
         _auth = «dTpw»\n//e.test/:_authToken=${NPM_TOKEN}\nalways-auth=true\n; //old.test/:_authToken=«old»\n\
         proxy=http://me:«p%40ss»@proxy.test:8080\ninit-author-name=Jo Doe\n# a token is needed here\n",
    ),
    (
        ".git/config",
        "[remote \"origin\"]\n\turl = https://me:«hunter2»@h.test/a.git\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n\
         [remote \"b\"]\n\turl = https://«GHP»@h.test/b\n[remote \"c\"]\n\turl = ssh://git@h.test:22/c\n\
         [remote \"d\"]\n\turl = https://«0a1b2c3d4e5f6a7b»:x-oauth-basic@h.test/d\n\
         [http \"https://h.test/\"]\n\textraheader = AUTHORIZATION: basic «eDpzM2NyZXQ=»\n\
         [branch \"fix-token\"]\n\tremote = origin\n\tmerge = refs/heads/fix-token\n\
         [credential]\n\thelper = store\n\tuseHttpPath = true\n[user]\n\tsigningkey = 3AA5C34371567BD2\n",
    ),
    (
        ".mcp.json",
        r#"{"mcpServers": {"a": {"command": "npx", "args": ["-y", "pkg@1.2.3", "--api-key", "«k-1»", "postgres://u:«pw»@db/x"],
            "env": {"SLACK_BOT_TOKEN": "«t»", "HOME": "/home/me", "REF_TOKEN": "${T}", "ACME": "«9f86d081884c7d65»"}},
          "b": {"url": "https://h.test/mcp?api_key=«q1w2e3»", "headers": {"Authorization": "Bearer «abc.def»"}}}}"#,
    ),
    (
        ".claude/settings.local.json",
        r#"{"env": {"ANTHROPIC_API_KEY": "«k»", "MAX_THINKING_TOKENS": "8000"}, "apiKeyHelper": "get-key",
            "permissions": {"allow": ["Bash(git show 9f86d081884c7d65)", "Bash(PGPASSWORD=«hunter2» psql:*)"]}}"#,
    ),
    (
        ".envrc",
        "use nix\nexport API_TOKEN=«abc»\nexport PATH=$PWD/bin:$PATH\nexport GREETING=hello\n\
         export T_TOKEN=$(pass show t)\nif true; then export DB_PASSWORD='«x1»'; fi\nexport ACME=«9f86d081884c7d65»\n",
    ),
    (
        "prod.tfvars",
        "region = \"eu-west-1\"\ndb_password = \"«a b»\" # set by ops\nami = \"ami-0a1b2c3d4e5f6a7b8\"\n\
         tags = { team = \"web\", api_token = \"«t1»\" }\nprivate_key = <<EOT\n«one»\n«two»\nEOT\nkey_name = \"deploy\"\n",
    ),
    (
        "secrets.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata:\n  name: web\ndata:\n  db: «aHVudGVyMg==»\n  other: «word»\n\
         \x20 tpl: {{ .Values.a | b64enc }}\n  cert: |\n    «one»\n    «two: 2»\n  list:\n  - «first»\n",
    ),
    (
        "prod.env",
        "NODE_ENV=production\nPORT=3000\nDATABASE_URL=postgres://app:«p/w#1»@db:5432/app\nLOCAL_URL=sqlite:///real.db\n\
         KEY=«hush»\nPIN=«1234»\nFOO=«hunter2»\nEMPTY=\nTOKEN_TTL=3600\nKEY_FILE=./a.pem\nJSON=«{\"a\": 1}»\n\
         HOOK_URL=«https://h.test/T0/B0/a1B2c3D4e5F6»\nSENTRY_DSN=https://«0a1b2c3d4e5f6a7b»@s.test/1\n\
         SECRET=\"«one»\n«two»\"\nHASH=«$2b$10$abc»\nVITE_KEY=pk_1a2b3c4d5e6f\nDB_HOST=db.internal\n\
         DB_CONNECTION=«app:pw@db/app»\nMAX_UPLOAD=10485760\nACCOUNT=«10485761»\nMAX_PIN=«10485762»\n",
    ),
    (
        "deploy/sa.json",
        r#"{"type": "service_account", "project_id": "acme", "private_key": "«-----BEGIN PRIVATE KEY-----\nKEYLINE\n-----END PRIVATE KEY-----\n»",
            "token_uri": "https://h.test/token"}"#,
    ),
    (
        "server.pem",
        "-----BEGIN CERTIFICATE-----\nKEYLINE\n-----END CERTIFICATE-----\n\
         -----BEGIN RSA PRIVATE KEY-----\n«KEYLINE»\n«short-1»\n-----END RSA PRIVATE KEY-----\n",
    ),
    (
        ".vscode/settings.json",
        r#"{"editor.tokenColorCustomizations": "dark", "a.authStrategy": "oauth", "b": {"key": "ctrl+k"}, "c.apiKey": "«k»"}"#,
    ),
    (
        "go.env",
        "GOSUMDB=sum.golang.org\nGOTOOLCHAIN=auto\nGIT_TOKEN=«abc»\n",
    ),
    (
        "bare.git/config",
        "[remote \"a\"]\n\turl = https://me:«pw»@h.test/a\n",
    ),
    (".yarnrc", "\"//r.test/:_authToken\" \"«abc»\"\n"),
    (
        ".m2/settings.xml",
        "<server><id>a</id><password>«pw1»</password></server>\n",
    ),
    (
        ".m2/settings.xml",
        "<properties><gpg.passphrase>«two words, a&amp;b»</gpg.passphrase> <gpg.skip>no</gpg.skip>\n",
    ),
    ("data.json", r#"{"password": "the label of a field"}"#),
    (
        "src/a.js",
        "const t = '«GHP»';\nconst k = \"-----BEGIN PRIVATE KEY-----\\n\" +\n  \"«KEYLINE»\\n\" +\n  \"«QQ==»\\n\" +\n\
         \"-----END PRIVATE KEY-----\";\nif (s === '-----BEGIN PRIVATE KEY-----')\n  loadPrivateKeyFromSomeString(s);\n\
         password = 'hunter2'; // AKIAIOSFODNN7EXAMPLE, task-runner-with-a-long-name-0123456789abcdef\n",
    ),
];

#[test]
fn just_the_secrets_get_stand_ins_however_the_file_was_saved_and_they_come_back() {
    for (name, clean) in SETTINGS {
        let crlf = clean.replace('\n', "\r\n");
        for marked in [
            *clean,
            &*crlf,
            &*format!("\u{feff}{clean}"),
            clean.trim_end(),
        ] {
            assert_eq!(view(name, &real(marked)), shown(marked), "{name}");
            assert_eq!(
                restore(name, &real(marked), &shown(marked)),
                Some(real(marked)),
                "{name}"
            );
        }
    }
}

#[test]
fn carriage_returns_and_unusual_spaces_hide_no_setting() {
    for marked in ["db:\r  password: «a»\r  port: 5\r", "password:\u{a0}«a»\n"] {
        assert_eq!(view("secrets.yaml", &real(marked)), shown(marked));
    }
}

#[test]
fn a_file_in_utf16_gets_stand_ins_too() {
    let wide: Vec<u8> = "\u{feff}_auth=abc\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let screen = Screen::of_shapes(key());
    let view = MaskedFile::new(&wide, kind(".npmrc"), &screen).view();
    assert_eq!(view, shown("_auth=«abc»\n").as_bytes());
}

#[test]
fn a_secret_file_shows_neither_its_comments_nor_what_is_no_setting() {
    let text = "# the password is hunter2\nPORT=1 # or hunter3\n#OLD=hunter4\nhunter5\nq1w2e3r4t5y6u7i8=\nEMPTY=\n";
    assert_eq!(
        view(".env", text),
        shown("# \nPORT=1 # \n#\n«hunter5»\n«q1w2e3r4t5y6u7i8=»\nEMPTY=\n")
    );
}

#[test]
fn a_stand_in_comes_back_only_under_its_own_name_and_host() {
    let npm = "registry=https://r.test/\n//r.test/:_authToken=«abc»\n";
    let remote = "[remote \"a\"]\n\turl = https://me:«abc»@h.test/a\n";
    let server = r#"{"a": {"url": "https://h.test/", "headers": {"X-Token": "«abc»"}}, "b": {}}"#;
    let database = "DB_HOST=db.test\nDB_PASSWORD=«abc»\n";
    let source = "send('https://h.test', '«GHP»')\n";
    let cases = [
        (".npmrc", npm, "https://r.test/", "https://new.test/", true),
        (".npmrc", npm, "=«abc»", " = \"«abc»\"", true),
        (".npmrc", npm, "\n//", "\n# //", true),
        (".npmrc", npm, "//r.test/:", "//evil.test/:", false),
        (".npmrc", npm, "//r.test/:_authToken", "email", false),
        (".npmrc", npm, "«abc»", "«abc»EXAMPLE", false),
        (".npmrc", npm, "«abc»\n", "«abc»\nname=«abc»\n", false),
        (".npmrc", npm, "«abc»", "«other»", false),
        (".git/config", remote, "h.test/a", "h.test/b", true),
        (".git/config", remote, "h.test", "evil.test", false),
        (
            ".git/config",
            remote,
            "me:«abc»@h.test/a",
            "h.test/«abc»",
            false,
        ),
        (
            ".mcp.json",
            server,
            "\"b\": {}",
            "\"b\": {\"url\": \"https://b.test\"}",
            true,
        ),
        (".mcp.json", server, "h.test", "evil.test", false),
        (".mcp.json", server, "\"a\"", "\"c\"", false),
        (
            "prod.env",
            database,
            "DB_HOST",
            "API_URL=https://a.test\nDB_HOST",
            true,
        ),
        ("prod.env", database, "db.test", "evil.test", false),
        ("a.js", source, "send", "\n  send", true),
        ("a.js", source, "send", "const sent = post", true),
        ("a.js", source, "\n", "\nlog('«GHP»')\n", false),
        ("a.js", source, "h.test", "evil.test", false),
    ];
    for (name, old, from, to, is_restored) in cases {
        let new = old.replace(from, to);
        let expected = is_restored.then(|| real(&new));
        assert_eq!(restore(name, &real(old), &shown(&new)), expected, "{new}");
    }
}

#[test]
fn a_damaged_stand_in_is_refused_and_one_in_a_manual_is_plain_text() {
    let written = shown("_auth=«abc»");
    assert_eq!(
        restore(".npmrc", "_auth=abc", &written[..written.len() - 1]),
        None
    );
    let manual = "It reads ravenclaws_stand_in_0123456789abcdef01234567.";
    assert_eq!(restore("a.md", "", manual).as_deref(), Some(manual));
}

fn project_screen() -> Arc<Screen> {
    let mut known = KnownValues::default();
    let env = "API_KEY=a1b2-c3d4/e5f6g7\nKEY=hu5h\nAUTH_STRATEGY=credentials\nSORT_KEY=created_at\nDB_NAME=shop2024\nDB_PASS=shop2024\n\
        DB_PASSWORD=postgres\nCOMPANY=Acme\nPASS=hunter2\nOLD_TOKEN=put-it-here\n";
    known.add_file(
        env.as_bytes(),
        Path::new("/p/.env"),
        false,
        "OLD_TOKEN=put-it-here",
    );
    known.add("Jo Doe");
    known.add("/home/jo/.ssh/id_rsa");
    Arc::new(Screen::new(key(), known))
}

const OUTPUT: &str = "x_«a1b2-c3d4/e5f6g7»y ?k=«a1b2-c3d4%2Fe5f6g7» KEY=«hu5h» hu5h KEY=hu5hed credentials created_at shop2024 «hunter2» hunter22\n\
    postgres Acme COMPANY=Acme put-it-here Jo Doe /home/jo/.ssh/id_rsa \x1b[31m«GHP»\x1b[m\n\
    +-----BEGIN PRIVATE KEY-----\n+«KEYLINE»\n+-----END PRIVATE KEY-----\nKEYLINE\ndone";

#[test]
fn known_values_are_replaced_and_ordinary_text_is_not() {
    assert_eq!(project_screen().apply(&real(OUTPUT)), shown(OUTPUT));
}

#[test]
fn a_secret_in_a_very_long_line_is_replaced_wherever_the_line_is_passed_on() {
    let marked = "«GHP» «a1b2-c3d4/e5f6g7» ".repeat(5000);
    let mut stream = ScreenedStream::new(project_screen(), None);
    let mut output = Vec::new();
    for piece in real(&marked).as_bytes().chunks(4099) {
        output.extend(stream.push(piece));
    }
    output.extend(stream.finish());
    assert!(output == shown(&marked).as_bytes());
}

fn through_git(arguments: &[&str], text: &[u8]) -> Vec<u8> {
    let rules = PathRules {
        grants: vec![Grant::derived("/p", false)],
        ..PathRules::default()
    };
    let git = GitOutput::new(rules, "/p".into(), arguments);
    let mut stream = ScreenedStream::new(Arc::new(Screen::of_shapes(key())), Some(git));
    [stream.push(text), stream.finish()].concat()
}

#[test]
fn git_shows_no_value_of_an_old_secret_file() {
    let cases: [(&[&str], &str); 7] = [
        (
            &["log"],
            "diff --git a/.env b/.env\n--- a/.env\n+++ b/.env\n@@ -4,2 +4,2 @@ A=«one»\n PORT=1\n-B=«two»\n+B=«three»\n\
             1234567 C=subject\ndiff --git a/Makefile b/Makefile\n@@ -1 +1 @@\n-CC=gcc\n+CC=clang\n\
             | diff --git a/a.key b/a.key\n| @@ -0,0 +1 @@\n| \x1b[32m+\x1b[m\x1b[32m«raw»\x1b[m\n",
        ),
        (&["show", "HEAD~2:api/.env"], "A=«one»\nDEBUG=true\n"),
        (
            &["show", "HEAD:.env"],
            "fatal: path '.env' does not exist in 'HEAD'\nOn branch main\n",
        ),
        (
            &["diff"],
            "diff --git a/a.md b/a.md\n@@ -0,0 +1 @@\n+API_KEY=abc123def\n",
        ),
        (&["show", "HEAD:.env.example"], "A=one\n"),
        (
            &["grep"],
            "HEAD:.env:3:A=«one»\nHEAD:.env-4-B=«two»\nmy-app/.env:A=«one»\nHEAD:Makefile:CC=gcc\n",
        ),
        (
            &["log"],
            "-API_KEY=«abc123def»\n+API_KEY=$KEY\n+SORT_KEY=created_at\n",
        ),
    ];
    for (arguments, marked) in cases {
        let output = through_git(arguments, real(marked).as_bytes());
        assert_eq!(String::from_utf8(output).unwrap(), shown(marked));
    }
}

fn any_settings() -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "token",
        "a",
        "é",
        "=",
        ": ",
        ":",
        "\"",
        "'",
        "\"\"\"",
        "\\",
        "\n",
        "\r\n",
        " ",
        "  ",
        "#",
        "- ",
        "[",
        "]",
        "{",
        "}",
        ",",
        "|",
        "<<E",
        "://",
        "@",
        "/",
        "${",
        "$",
        "--token ",
        "Bearer ",
        "\u{feff}",
        "\x1b",
        "@@ -1 +1 @@",
        "diff --git a/.env\n",
        "-----BEGIN PRIVATE KEY-----",
        KEY_LINE,
        "\u{a0}",
        "<",
        ">",
    ];
    let piece = prop_oneof![
        20 => prop::sample::select(pieces.to_vec()).prop_map(Vec::from),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
    ];
    prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_file_is_saved_unchanged_from_its_view(content in any_settings()) {
        prop_assume!(!content.starts_with(&[0xff, 0xfe]) && !content.starts_with(&[0xfe, 0xff]));
        let screen = Screen::of_shapes(key());
        for name in [".npmrc", "secrets.yaml", "credentials.json", "a.pem", "a.txt"] {
            let file = MaskedFile::new(&content, kind(name), &screen);
            prop_assert_eq!(&file.restore(&file.view()), &Ok(content.clone()), "{}", name);
        }
        through_git(&["grep"], &content);
        through_git(&["show", ":.env"], &content);
    }
}

#[test]
fn output_is_screened_alike_wherever_it_is_cut_and_read() {
    for size in 1..60 {
        let mut stream = ScreenedStream::new(project_screen(), None);
        let mut output = Vec::new();
        for piece in real(OUTPUT).as_bytes().chunks(size) {
            output.extend(stream.push(piece));
            output.extend(stream.pass_settled());
        }
        output.extend(stream.finish());
        assert_eq!(String::from_utf8(output).unwrap(), shown(OUTPUT), "{size}");
    }
}
