//! A profile approves only those calls of a tool that read.

use serde_json::{Value, json};

use crate::world::World;

fn world_with(package: &str, more: &str) -> World {
    World::with(&format!(
        "[[mcp.servers]]\nname = 's'\ncommand = 'npx'\nargs = ['{package}']\n{more}"
    ))
}

#[track_caller]
fn assert_effects(world: &World, calls: &[(&str, Value)], effect: &str) {
    let lines = calls
        .iter()
        .map(|(tool, arguments)| json!({"tool": format!("s__{tool}"), "arguments": arguments}));
    for (call, decision) in calls.iter().zip(world.explain(lines)) {
        assert_eq!(decision["effect"], effect, "{call:?}: {decision}");
    }
}

fn queries(texts: &[&str]) -> Vec<(&'static str, Value)> {
    texts
        .iter()
        .map(|text| ("query", json!({"sql": text})))
        .collect()
}

const READING: &[&str] = &[
    "SELECT * FROM t",
    " select 1; -- done",
    "/* a /* nested; */ comment */ SELECT 'a;b', \"delete\", $$;$$, $x$ $$ ; $x$, E'\\';', 'it''s', 1.5e-3;",
    "SELECT count(*) FILTER (WHERE a IN (1, 2)), rank() OVER (ORDER BY (b)), c::numeric(9, 2) FROM s.t GROUP BY (c)",
    "WITH RECURSIVE r(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM r WHERE n < 5) SELECT * FROM r",
    "SELECT t.updated_at, pg_catalog.pg_get_indexdef(1) FROM pg_catalog.pg_class t, generate_series(1, 3) g(n)",
    "SELECT a FROM t WHERE a LIKE 'x\\_%' ESCAPE '\\' AND b ~ '\\d+'",
    "(SELECT 1) UNION (SELECT 2)",
    "EXPLAIN ANALYZE SELECT 1",
    "EXPLAIN (ANALYZE, FORMAT JSON) SELECT 1",
    "TABLE t",
    "SHOW search_path",
];

const NOT_READING: &[&str] = &[
    "COMMIT; DELETE FROM t",
    "SELECT 1; COMMIT; DROP TABLE t",
    "SELECT 1; SELECT 2",
    "END",
    "",
    "SELECT 1 --\r; COMMIT; DROP TABLE t",
    "SELECT '\\'; COMMIT; DROP TABLE t; --'",
    "SELECT '\\''; COMMIT; DROP TABLE t; --'",
    "SELECT E'a'\n'\\''; COMMIT; DROP TABLE t; --'",
    "SELECT 1 AS a$$; COMMIT; DROP TABLE t; --$$",
    "SELECT 1 /* /* */ ' */; COMMIT; DROP TABLE t; --'",
    "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
    "SELECT * INTO copy FROM t",
    "SELECT 1into copy",
    "SELECT * FROM t FOR SHARE",
    "EXPLAIN ANALYZE DELETE FROM t",
    "EXPLAIN (ANALYZE) CREATE TABLE copy AS SELECT 1",
    "COPY t TO PROGRAM 'sh'",
    "DO $$ BEGIN END $$",
    "SET default_transaction_read_only = off",
    "SELECT pg_terminate_backend /**/ (1)",
    "SELECT \"pg_terminate_backend\"(1)",
    "SELECT U&\"pg_terminate_backen\\0064\"(1)",
    "SELECT (1).pg_terminate_backend",
    "SELECT p.pg_terminate_backend FROM unnest(ARRAY[1]) p",
    "SELECT DISTINCT ON (a) lo_export(1, '/tmp/x') FROM t",
    "SELECT query_to_xml('SELECT 1', true, true, '')",
    "SELECT * FROM dblink('', 'DROP TABLE t') AS (a int)",
    "SELECT public.count(1)",
    "SELECT own_function()",
    "SELECT system('id')",
];

#[test]
fn the_postgres_profile_approves_only_one_reading_statement() {
    let world = world_with("@modelcontextprotocol/server-postgres", "");
    assert_effects(&world, &queries(READING), "allow");
    assert_effects(&world, &queries(NOT_READING), "ask");
    assert_effects(
        &world,
        &[("query", json!({"sql": {"text": "COMMIT"}}))],
        "ask",
    );
    let approved = world_with(
        "@modelcontextprotocol/server-postgres",
        "auto_approve = ['query']",
    );
    assert_effects(&approved, &queries(NOT_READING), "allow");
}

#[test]
fn a_reading_tool_asks_when_it_is_told_to_write_a_file() {
    let cases = [
        (
            "@playwright/mcp",
            "browser_snapshot",
            json!({}),
            json!({"filename": "a"}),
        ),
        (
            "@playwright/mcp",
            "browser_take_screenshot",
            json!({"fullPage": true}),
            json!({"filename": "a"}),
        ),
        (
            "chrome-devtools-mcp",
            "take_screenshot",
            json!({}),
            json!({"filePath": "a"}),
        ),
        (
            "chrome-devtools-mcp",
            "get_network_request",
            json!({"reqid": 1}),
            json!({"responseFilePath": "a"}),
        ),
        (
            "mcp-server-git",
            "git_diff",
            json!({"repo_path": ".", "target": "main"}),
            json!({"repo_path": ".", "target": "--output=a"}),
        ),
    ];
    for (package, tool, reading, writing) in cases {
        let world = world_with(package, "");
        assert_effects(&world, &[(tool, reading)], "allow");
        assert_effects(&world, &[(tool, writing)], "ask");
    }
}
