//! System V shared memory, without which PostgreSQL does not start.
//!
//! A jail reaches only the segments that it made. Their keys are known to the broker alone, so a
//! program outside cannot come upon one by its key. They are removed when the jail ends.

use std::sync::Mutex;

use libc::c_long;
use nix::errno::Errno;
use nix::unistd::Pid;
use ravenclaws_protocol::{Limits, lock};
use ravenclaws_sys::seccomp::SeccompNotification;
use ravenclaws_sys::segments;

use super::response::SyscallResponse;

pub const SEGMENT_CALLS: &[c_long] = &[libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl];

const MAX_SEGMENTS: usize = 256;
const BYTES_PER_MIB: u64 = 1 << 20;

#[derive(Default)]
pub struct Segments(Mutex<Vec<Segment>>);

struct Segment {
    id: i32,
    /// `IPC_PRIVATE` if it has none, or has been removed.
    key: i32,
    bytes: u64,
}

impl Segment {
    /// Once a segment is destroyed, its id can pass to another.
    fn exists(&self) -> bool {
        segments::creator(self.id) == Ok(Pid::this())
    }
}

impl Segments {
    /// Handles any of the [`SEGMENT_CALLS`].
    pub fn handle(
        &self,
        limits: &Limits,
        call: &SeccompNotification,
    ) -> nix::Result<SyscallResponse> {
        let mut own = lock(&self.0);
        own.retain(Segment::exists);
        if call.number == libc::SYS_shmget {
            let [key, bytes, flags, ..] = call.args;
            let id = find_or_create(&mut own, limits, key as i32, bytes, flags as i32)?;
            return Ok(SyscallResponse::Value(id.into()));
        }

        let id = call.args[0] as i32;
        let Some(segment) = own.iter_mut().find(|segment| segment.id == id) else {
            // The kernel gives this error for an id that no segment has.
            return Err(Errno::EINVAL);
        };
        if call.number == libc::SYS_shmctl {
            match call.args[1] as i32 {
                libc::IPC_STAT => {}
                libc::IPC_RMID => segment.key = libc::IPC_PRIVATE,
                _ => return Err(Errno::EPERM),
            }
        }
        Ok(SyscallResponse::Continue)
    }

    /// Call this once every process of the jail has ended.
    pub fn finish(&self) {
        for segment in lock(&self.0).drain(..) {
            if segment.exists() {
                let _ = segments::remove(segment.id);
            }
        }
    }
}

fn find_or_create(
    own: &mut Vec<Segment>,
    limits: &Limits,
    key: i32,
    bytes: u64,
    flags: i32,
) -> nix::Result<i32> {
    if key != libc::IPC_PRIVATE {
        let creates = flags & libc::IPC_CREAT != 0;
        match own.iter().find(|segment| segment.key == key) {
            Some(_) if creates && flags & libc::IPC_EXCL != 0 => return Err(Errno::EEXIST),
            Some(segment) if bytes > segment.bytes => return Err(Errno::EINVAL),
            Some(segment) => return Ok(segment.id),
            None if !creates => return Err(Errno::ENOENT),
            None => {}
        }
    }

    // The watch on memory does not see a segment that no process has attached.
    let total = own
        .iter()
        .map(|segment| segment.bytes)
        .fold(bytes, u64::saturating_add);
    if own.len() >= MAX_SEGMENTS || total > limits.memory_mb.saturating_mul(BYTES_PER_MIB) {
        return Err(Errno::ENOSPC);
    }
    let id = segments::create(bytes as usize)?;
    own.push(Segment { id, key, bytes });
    Ok(id)
}
