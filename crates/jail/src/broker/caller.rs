//! The thread whose system call is being answered: its memory, its descriptors and its `/proc`.
//!
//! If the thread dies meanwhile, its id could pass to another process. That does no harm: Landlock
//! lets the helper look only into its own jail, and one policy holds for every process there.

use std::ffi::{CString, OsString};
use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, umask};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::{Pid, read};

use super::to_errno;

/// The smallest page size. Every larger one is a multiple of it.
const PAGE_SIZE: usize = 4096;
/// The most that is read of a string at a time.
const STRING_CHUNK_BYTES: usize = 512;
/// `Umask` and `Tgid` are within this many bytes of the start of `/proc/PID/status`.
const STATUS_PREFIX_BYTES: usize = 256;

const OCTAL: u32 = 8;
const DECIMAL: u32 = 10;

#[derive(Clone, Copy)]
pub struct CallingThread {
    pub thread: Pid,
}

/// One of the files that a caller has open.
pub struct OpenFile {
    pub path: PathBuf,
    pub is_for_writing: bool,
}

impl CallingThread {
    pub fn new(thread: Pid) -> Self {
        Self { thread }
    }

    /// The helper itself, for what the broker does of its own accord, by absolute paths.
    pub fn helper() -> Self {
        Self::new(Pid::this())
    }

    /// The id of the caller's process.
    pub fn process(self) -> nix::Result<Pid> {
        let id = self.status_field("Tgid:", DECIMAL)?;
        Ok(Pid::from_raw(id as i32))
    }

    /// The file that the caller runs. The path is empty once the caller has ended.
    pub fn executable(self) -> PathBuf {
        fs::read_link(format!("/proc/{}/exe", self.thread)).unwrap_or_default()
    }

    /// The caller's arguments, each followed by a NUL. Empty once the caller has ended.
    pub fn command_line(self) -> Vec<u8> {
        fs::read(format!("/proc/{}/cmdline", self.thread)).unwrap_or_default()
    }

    pub fn current_directory(self) -> nix::Result<PathBuf> {
        fs::read_link(format!("/proc/{}/cwd", self.thread)).map_err(to_errno)
    }

    pub fn open_files(self) -> Vec<OpenFile> {
        let Ok(entries) = fs::read_dir(format!("/proc/{}/fd", self.thread)) else {
            return Vec::new();
        };

        let mut files = Vec::new();
        for entry in entries.flatten() {
            let path = fs::read_link(entry.path());
            let link = entry.metadata();
            if let Ok(path) = path
                && let Ok(link) = link
            {
                // The mode of each link says how its file was opened.
                let is_for_writing = link.mode() & libc::S_IWUSR != 0;
                files.push(OpenFile {
                    path,
                    is_for_writing,
                });
            }
        }
        files
    }

    /// An `O_PATH` descriptor for the caller's `fd`, or for `AT_FDCWD` its current directory.
    pub fn open_descriptor(self, fd: RawFd) -> nix::Result<OwnedFd> {
        let path = if fd == libc::AT_FDCWD {
            format!("/proc/{}/cwd", self.thread)
        } else {
            format!("/proc/{}/fd/{fd}", self.thread)
        };

        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        match open(path.as_str(), flags, Mode::empty()) {
            Err(Errno::ENOENT) => Err(Errno::EBADF),
            result => result,
        }
    }

    /// Sets the helper's umask to the caller's. Call this before creating a file for the caller.
    pub fn adopt_umask(self) -> nix::Result<()> {
        umask(Mode::from_bits_truncate(self.umask()?));
        Ok(())
    }

    pub fn umask(self) -> nix::Result<u32> {
        self.status_field("Umask:", OCTAL)
    }

    pub fn write_memory(self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let remote = RemoteIoVec {
            base: address as usize,
            len: bytes.len(),
        };
        let written = process_vm_writev(self.thread, &[IoSlice::new(bytes)], &[remote])?;
        if written != bytes.len() {
            return Err(Errno::EFAULT);
        }
        Ok(())
    }

    pub fn read_memory(self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_exact(address as usize, &mut bytes)?;
        Ok(bytes)
    }

    /// Copies a string that ends in NUL. Fails with `ENAMETOOLONG` once `PATH_MAX` bytes are read.
    pub fn read_path(self, address: u64) -> nix::Result<OsString> {
        let mut bytes = Vec::new();
        while bytes.len() < libc::PATH_MAX as usize {
            let start = bytes.len();
            let chunk_address = (address as usize).wrapping_add(start);

            // No read crosses a page boundary, because the page after the string may be unmapped.
            let left_in_page = PAGE_SIZE - chunk_address % PAGE_SIZE;
            bytes.resize(start + left_in_page.min(STRING_CHUNK_BYTES), 0);
            self.read_exact(chunk_address, &mut bytes[start..])?;

            if let Some(nul) = memchr::memchr(0, &bytes[start..]) {
                bytes.truncate(start + nul);
                return Ok(OsString::from_vec(bytes));
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    pub fn read_c_string(self, address: u64) -> nix::Result<CString> {
        let bytes = self.read_path(address)?.into_vec();
        CString::new(bytes).map_err(|_| Errno::EINVAL)
    }

    fn read_exact(self, address: usize, buffer: &mut [u8]) -> nix::Result<()> {
        let wanted = buffer.len();
        let remote = RemoteIoVec {
            base: address,
            len: wanted,
        };
        let copied = process_vm_readv(self.thread, &mut [IoSliceMut::new(buffer)], &[remote])?;
        if copied != wanted {
            return Err(Errno::EFAULT);
        }
        Ok(())
    }

    /// A number from the first lines of `/proc/PID/status`.
    fn status_field(self, label: &str, radix: u32) -> nix::Result<u32> {
        let path = format!("/proc/{}/status", self.thread);
        let file = open(path.as_str(), OFlag::O_CLOEXEC, Mode::empty())?;
        let mut prefix = [0; STATUS_PREFIX_BYTES];
        let length = read(file, &mut prefix)?;

        let text = String::from_utf8_lossy(&prefix[..length]);
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(label))
            .ok_or(Errno::ESRCH)?;
        u32::from_str_radix(value.trim(), radix).map_err(|_| Errno::ESRCH)
    }
}
