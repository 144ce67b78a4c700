//! Lists the processes of this jail again and again, at a cost that follows the jail's size.
//!
//! A process never moves into or out of the helper's tree. So one that is found to be outside is
//! not read again.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::DirEntryExt;

use nix::unistd::Pid;

use crate::stat::ProcessStat;

/// A process id, and the inode of its folder in `/proc`. The id alone can pass to another process.
type ProcessKey = (Pid, u64);

#[derive(Default)]
pub struct Members {
    outsiders: HashSet<ProcessKey>,
}

impl Members {
    /// Returns the helper's descendants, with parents before their children.
    pub fn list(&mut self, helper: &ProcessStat) -> Vec<ProcessStat> {
        let mut outsiders = HashSet::new();
        let mut by_parent: HashMap<Pid, Vec<(u64, ProcessStat)>> = HashMap::new();
        for key in all_processes() {
            if self.outsiders.contains(&key) {
                outsiders.insert(key);
                continue;
            }
            let (process, inode) = key;
            let Some(stat) = ProcessStat::read(process) else {
                continue;
            };
            if stat.started_at < helper.started_at {
                outsiders.insert(key);
            } else {
                let siblings = by_parent.entry(stat.parent).or_default();
                siblings.push((inode, stat));
            }
        }

        let inside = take_descendants(&mut by_parent, vec![helper.id]);
        by_parent.retain(|_, children| {
            children.retain(|(_, child)| child.id != helper.id);
            !children.is_empty()
        });
        // What is left after this lost its parent during the listing, and is read again next time.
        let known_outside = outsiders.iter().map(|(process, _)| *process).collect();
        for (inode, stat) in take_descendants(&mut by_parent, known_outside) {
            outsiders.insert((stat.id, inode));
        }

        self.outsiders = outsiders;
        inside.into_iter().map(|(_, stat)| stat).collect()
    }
}

fn all_processes() -> impl Iterator<Item = ProcessKey> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        Some((Pid::from_raw(id), entry.ino()))
    })
}

fn take_descendants(
    by_parent: &mut HashMap<Pid, Vec<(u64, ProcessStat)>>,
    mut parents: Vec<Pid>,
) -> Vec<(u64, ProcessStat)> {
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        for (inode, child) in by_parent.remove(&parent).unwrap_or_default() {
            parents.push(child.id);
            found.push((inode, child));
        }
    }
    found
}
