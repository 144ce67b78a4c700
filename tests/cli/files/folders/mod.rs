//! The folders that programs expect: a lasting `HOME`, dependencies' sources, and `/tmp`.

mod home;
mod sources;
mod tmp;

use crate::world::World;

const DEVELOPER: &str = "extends = 'developer'\n";

/// What `script` prints, where only the jail stands in its way. Each call is a run of its own.
fn output(world: &World, script: &str) -> String {
    let answer = world.jailed(script);
    let stderr = answer.0["structuredContent"]["stderr"].as_str();
    format!("{}{}", answer.stdout(), stderr.unwrap_or_default())
}
