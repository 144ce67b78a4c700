//! What `/proc/<pid>/stat` says about a process.

use std::fs::File;
use std::io::Read;

use nix::unistd::Pid;

/// The file has 52 numbers and a short name.
const MAX_STAT_BYTES: usize = 2048;

// The fields' numbers, as proc(5) gives them.
const STATE: usize = 3;
const PARENT: usize = 4;
const GROUP: usize = 5;
const TERMINAL: usize = 7;
const USER_TIME: usize = 14;
const SYSTEM_TIME: usize = 15;
const CHILDREN_USER_TIME: usize = 16;
const CHILDREN_SYSTEM_TIME: usize = 17;
const THREADS: usize = 20;
const START_TIME: usize = 22;
const RESIDENT_PAGES: usize = 24;

/// Times are in the kernel's clock ticks, of which a second has this many.
pub const TICKS_PER_SEC: u64 = 100;

pub struct ProcessStat {
    pub id: Pid,
    pub name: String,
    /// Whether the main thread has ended. Other threads may still run.
    pub is_zombie: bool,
    pub parent: Pid,
    pub group: Pid,
    /// The device number of the controlling terminal, or zero.
    pub terminal: u64,
    pub own_ticks: u64,
    /// The processor time of the children that it has waited for.
    pub children_ticks: u64,
    pub threads: u64,
    pub started_at: u64,
    pub resident_pages: u64,
}

impl ProcessStat {
    /// Returns `None` if `/proc` does not show the process.
    pub fn read(process: Pid) -> Option<Self> {
        let mut bytes = [0; MAX_STAT_BYTES];
        let mut file = File::open(format!("/proc/{process}/stat")).ok()?;
        let length = file.read(&mut bytes).ok()?;

        // The line reads `pid (name) state ppid ...`, and the name may hold any bytes, even `)`.
        let text = String::from_utf8_lossy(&bytes[..length]);
        let (start, rest) = text.rsplit_once(')')?;
        let (_, name) = start.split_once('(')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        let number = |field: usize| fields.get(field - STATE)?.parse::<i64>().ok();
        let count = |field: usize| Some(number(field)?.max(0) as u64);

        Some(Self {
            id: process,
            name: name.into(),
            is_zombie: fields.first() == Some(&"Z"),
            parent: Pid::from_raw(number(PARENT)? as i32),
            group: Pid::from_raw(number(GROUP)? as i32),
            terminal: u64::from(number(TERMINAL)? as u32),
            own_ticks: count(USER_TIME)? + count(SYSTEM_TIME)?,
            children_ticks: count(CHILDREN_USER_TIME)? + count(CHILDREN_SYSTEM_TIME)?,
            threads: count(THREADS)?,
            started_at: count(START_TIME)?,
            resident_pages: count(RESIDENT_PAGES)?,
        })
    }
}
