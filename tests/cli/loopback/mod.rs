//! One loopback for a run: its commands reach each other's sockets and processes, and nobody else's.

mod jobs;
mod sockets;

use serde_json::json;

use crate::client::Client;
use crate::world::{Answer, World};

/// Builds `./peer` in the project.
pub fn with_peer(world: World) -> World {
    world.write("peer.c", include_str!("peer.c"));
    let built = world.unguarded("cc -w -pthread peer.c -o peer -lutil");
    assert_eq!(built.status, 0, "{built:?}");
    world
}

/// Runs `script` in the client's run, where only the jail stands in its way.
fn run(world: &World, client: &mut Client, script: &str) -> Answer {
    let name = format!("{}.sh", ravenclaws_protocol::sha256_hex(script));
    world.write(&name, script);
    client.call("shell", json!({"command": format!("bash {name}")}))
}

/// Leaves `./peer ARGUMENTS` running, with its id in the file `pid`. Returns its port.
fn leave_peer(world: &World, client: &mut Client, arguments: &str) -> String {
    let script = format!(
        "rm -f port; nohup ./peer {arguments} & echo $! > pid; until [ -s port ]; do sleep 0.01; done"
    );
    run(world, client, &script).ok();
    world.read("port")
}
