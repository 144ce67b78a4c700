//! `ravenclaws task`.

use serde_json::json;

use crate::model::{Model, calls, says};
use crate::world::{OPEN, Output, World, assert_has, fixture, is_running};

fn with_task(task: &str) -> World {
    let server = |name: &str| {
        format!(
            "[[mcp.servers]]\nname = '{name}'\ncommand = '{}'\nauto_approve = ['*']\n",
            fixture("server.sh").display()
        )
    };
    let broken = "[[mcp.servers]]\nname = 'broken'\ncommand = 'no-such-server'\n[[mcp.servers]]\nname = 'keyless'\ncommand = '${UNSET}'\n";
    World::with(&format!(
        "{OPEN}denied_shell_commands = ['curl']\n{}{}{broken}[tasks.t]\n{task}",
        server("a"),
        server("b")
    ))
}

fn run(world: &World, model: &Model) -> Output {
    world.run(&["task", "t", "--endpoint", &model.endpoint])
}

#[test]
fn a_task_has_only_its_servers_and_its_commands_run_while_it_does() {
    let marker = format!("610.{}", std::process::id());
    let world = with_task(&format!(
        "todos = ['Look', 'Mend']\nmcp = ['a']\nrun = ['echo up; sleep {marker}']\ncheck = 'test -e mended'"
    ));
    let wanted = [
        ("job", json!({"id": 1})),
        ("write_file", json!({"path": "mended", "content": ""})),
        ("b__echo", json!({})),
    ];
    let model = Model::new([calls(&wanted), says("Done.")]);
    let done = run(&world, &model);
    assert_eq!((done.status, &*done.stdout), (0, "Done.\n"), "{done:?}");
    assert_has(
        &model.bodies()[0]["messages"][1]["content"],
        "1. Look\\n2. Mend",
    );
    assert_has(&model.results()[0], "Job 1 is running");
    assert!(
        model.tools().contains(&"a__echo".into())
            && model.results()[2].contains("does not name it")
    );
    let launched: Vec<_> = world
        .records("launch")
        .iter()
        .map(|record| record["server"].clone())
        .collect();
    assert_eq!(
        (json!(launched), is_running(&marker)),
        (json!(["a", null]), false)
    );
    assert_eq!(world.run(&["task"]).stdout, "t  Look\n");
}

#[test]
fn the_exit_status_tells_ci_of_each_kind_of_failure() {
    let cases = [
        (
            "prompt = 'Go'",
            "I tried.\n**TASK FAILED: no disk**",
            1,
            "gave up",
        ),
        ("prompt = 'Go'", "- Task failed: no disk", 1, "gave up"),
        (
            "prompt = 'Go'",
            "I could not. TASK FAILED: no disk",
            1,
            "gave up",
        ),
        (
            "prompt = 'Go'\ncheck = 'cat key; false'\n[llm]\napi_key = 'the-models-key'",
            "Done.",
            1,
            "failed:\nravenclaws_stand_in_",
        ),
        (
            "prompt = 'Go'\ncheck = 'false'",
            "Done.",
            1,
            "the check `false` failed",
        ),
        (
            "prompt = 'Go'\nrun = ['curl x']",
            "Done.",
            1,
            "did not start",
        ),
        ("prompt = 'Go'\nrun = ['exit 4']", "Done.", 1, "exit code 4"),
        (
            "prompt = 'Go'\nmcp = ['broken']",
            "Done.",
            1,
            "which is not running",
        ),
        (
            "prompt = 'Go'\nmcp = ['c']",
            "Done.",
            2,
            "not a configured server",
        ),
        ("mcp = ['a']", "Done.", 2, "needs a `prompt` or `todos`"),
        ("promt = 'Go'", "Done.", 2, "did you mean `prompt`?"),
    ];
    for (task, answer, status, why) in cases {
        let world = with_task(task);
        world.write("key", "the-models-key");
        let done = run(&world, &Model::new([says(answer)]));
        assert!(
            done.status == status && done.stderr.contains(why),
            "{task}: {done:?}"
        );
    }
    let model = Model::new(vec![calls(&[("shell", json!({"command": "true"}))]); 3]);
    assert_eq!(
        (
            run(&with_task("prompt = 'Go'\nmax_iterations = 2"), &model).status,
            model.bodies().len()
        ),
        (1, 2)
    );
    assert_eq!(with_task("prompt = 'Go'").run(&["task", "u"]).status, 2);
}
