//! The store: its bounds, its format, and who can reach it.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{changes, entries, mode, refused_undo, tree, undo, world_with};
use crate::client::Client;
use crate::world::{World, assert_has, fixture};

const MB: usize = 1 << 20;

fn age(world: &World, entry: usize, hours: u64) {
    let journal = File::open(entries(world)[entry].join("journal")).unwrap();
    journal
        .set_modified(SystemTime::now() - Duration::from_secs(hours * 3600))
        .unwrap();
}

fn store_bytes(world: &World) -> usize {
    world
        .unguarded("du -s -B1 ../state/undo | cut -f1")
        .stdout
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn no_jail_or_file_tool_reaches_the_store() {
    let world = World::with("[security]\nallowed_paths = ['..']\nallowed_shell_commands = ['*']\n");
    world.shell("umask 777; rm README.md; echo > new").ok();
    let entry = &entries(&world)[0];
    assert_eq!((mode(entry), mode(&entry.join("journal"))), (0o700, 0o600));

    let copy = entry.join("0/0");
    let copy = copy.display();
    let attempts = [
        format!("cat {copy}"),
        format!("echo > {copy}"),
        format!("ln {copy} x"),
        format!("rm {copy}"),
    ];
    for attempt in &attempts {
        world.jailed(attempt).error();
    }
    world
        .call("read_file", json!({"path": copy.to_string()}))
        .error();
    undo(&world, &["2"]);
    assert_eq!(world.read("README.md"), "hello\n");
    assert_eq!(world.unguarded(&attempts.join(" && ")).status, 0);
}

#[test]
fn a_file_that_does_not_fit_is_not_changed() {
    let mut world = world_with("[undo]\nmax_mb = 2\n");
    world.write("large", vec![b'x'; 3 * MB]);
    world.write("small", "");
    let before = tree(&world.work);

    for command in [
        "rm large",
        "echo > large",
        "truncate -s 0 large",
        "mv small large",
    ] {
        let answer = world.shell(command);
        assert_has(
            answer.error(),
            "large was not changed, because its 3 MB do not fit in the 2 MB",
        );
        assert_has(answer.error(), "raise [undo] max_mb");
    }
    let answer = world.call("write_file", json!({"path": "large", "content": ""}));
    assert_has(answer.error(), "raise [undo] max_mb");
    assert_eq!(tree(&world.work), before);
    assert_eq!(
        world
            .path("large")
            .metadata()
            .map(|file| std::os::unix::fs::MetadataExt::nlink(&file))
            .unwrap(),
        1
    );
    world.shell("mv large renamed && chmod 600 renamed").ok();

    let raised = world.write("../raised.toml", "[undo]\nmax_mb = 4\n");
    world
        .flags
        .extend(["--config".into(), raised.display().to_string()]);
    world.shell("rm renamed").ok();
}

#[test]
fn a_store_that_cannot_be_written_refuses_changes_and_nothing_else() {
    let world = world_with("");
    world.write("../state/undo", "a file in the way");
    assert_eq!(
        world.shell("cat README.md; echo > $TMPDIR/x").ok(),
        "hello\n"
    );
    let answer = world.shell("rm README.md");
    assert_has(answer.error(), "undo cannot keep what it was");
    assert_has(answer.error(), "[undo] enabled = false");
    assert!(world.path("README.md").exists());
}

#[test]
fn a_flood_cannot_push_out_the_users_work_from_today() {
    let world = world_with("[undo]\nmax_mb = 4\n");
    world.write("thesis", vec![b't'; MB]);
    world.shell("rm thesis").ok();

    // What calls made themselves gives way, so this work goes on for good.
    for _ in 0..8 {
        world
            .shell(&format!("head -c {MB} /dev/urandom > generated"))
            .ok();
    }
    assert!(store_bytes(&world) <= 4 * MB);

    for number in 0..6 {
        world.write(&format!("data/{number}"), vec![b'd'; MB]);
    }
    let answer = world.shell("rm -r data");
    assert_has(answer.error(), "undo's 4 MB are taken up by today's copies");
    assert_has(answer.error(), "ravenclaws cache clean undo");
    assert!(store_bytes(&world) <= 4 * MB);
    world.shell("echo > still-works").ok();

    undo(&world, &["--since", "1h"]);
    assert_eq!(world.read("thesis").len(), MB);
    assert_eq!(world.path("data").read_dir().unwrap().count(), 6);
}

#[test]
fn earlier_days_make_room_and_expire() {
    let world = world_with("[undo]\nmax_mb = 3\nkeep_days = 2\n");
    for name in ["a", "b", "c"] {
        world.write(name, vec![b'x'; MB]);
    }
    world.shell("rm a").ok();
    world.shell("rm b").ok();
    world.shell("rm c").error();
    age(&world, 0, 25);
    age(&world, 1, 25);
    world.shell("rm c").ok();
    assert_eq!(entries(&world).len(), 2);
    assert_has(refused_undo(&world, &["2"]), "expired");

    age(&world, 0, 49);
    fs::remove_file(world.path("../state/undo/swept")).unwrap();
    let mut client = Client::start(&world);
    client.tool_names();
    crate::world::eventually(|| entries(&world).len() == 1);
}

#[test]
fn instances_that_run_at_once_share_one_store_and_its_bound() {
    let world = world_with("[undo]\nmax_mb = 4\n");
    for number in 0..120 {
        world.write(&format!("{}/{number}", number % 4), vec![b'x'; MB / 16]);
    }
    let before = tree(&world.work);

    std::thread::scope(|scope| {
        for folder in 0..4 {
            let world = &world;
            scope.spawn(move || world.shell(&format!("rm -r {folder}")));
        }
    });
    let deleted = changes(&world, &[]).len();
    assert!((40..70).contains(&deleted), "{deleted}");
    assert!(store_bytes(&world) <= 4 * MB);

    undo(&world, &["--since", "1h"]);
    assert_eq!(tree(&world.work), before);
}

#[test]
fn an_entry_of_format_1_is_undone() {
    let world = world_with("");
    world.shell("echo > placeholder").ok();
    let entry = entries(&world).pop().unwrap();
    fs::create_dir(entry.join("0")).unwrap();
    for name in ["journal", "size", "0/0", "0/1"] {
        let text = fs::read_to_string(fixture("undo-1").join(name)).unwrap();
        let here = text.replace("/home/user", world.root.to_str().unwrap());
        fs::write(entry.join(name), here).unwrap();
    }
    for (name, content) in [("made", "new\n"), ("edited", "new\n"), ("there/inner", "")] {
        super::set_mode(&world.write(name, content), 0o644);
    }

    undo(&world, &[]);
    assert_eq!(
        [
            world.read("gone"),
            world.read("edited"),
            world.read("moved/inner")
        ],
        ["old\n", "old\n", ""]
    );
    assert_eq!(
        world.path("link").read_link().unwrap().to_str(),
        Some("edited")
    );
    assert!(!world.path("made").exists());
}
