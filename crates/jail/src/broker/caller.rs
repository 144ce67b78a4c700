//! The thread whose system call is being answered.
//!
//! If it dies meanwhile, its id could pass to another process. That does no harm: Landlock lets the helper
//! look only into its own jail, and one policy holds for every process there.

use std::ffi::{CString, OsString};
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

const PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub struct Caller(pub Pid);

pub struct OpenFile {
    pub path: PathBuf,
    pub is_for_writing: bool,
}

impl Caller {
    /// For what the broker does of its own accord, by absolute paths.
    pub fn helper() -> Self {
        Self(Pid::this())
    }

    /// The file that it runs. Empty once it has ended.
    pub fn program(self) -> PathBuf {
        std::fs::read_link(format!("/proc/{}/exe", self.0)).unwrap_or_default()
    }

    pub fn open_files(self) -> Vec<OpenFile> {
        let mut files = Vec::new();
        for entry in std::fs::read_dir(format!("/proc/{}/fd", self.0))
            .into_iter()
            .flatten()
            .flatten()
        {
            // The mode of each link says how its file was opened.
            if let (Ok(path), Ok(link)) = (std::fs::read_link(entry.path()), entry.metadata()) {
                files.push(OpenFile {
                    path,
                    is_for_writing: link.mode() & libc::S_IWUSR != 0,
                });
            }
        }
        files
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let remote = RemoteIoVec {
            base: address as usize,
            len: bytes.len(),
        };
        let written = process_vm_writev(self.0, &[IoSlice::new(bytes)], &[remote])?;
        if written == bytes.len() {
            Ok(())
        } else {
            Err(Errno::EFAULT)
        }
    }

    fn read_into(self, address: usize, bytes: &mut [u8]) -> nix::Result<()> {
        let wanted = bytes.len();
        let read = process_vm_readv(
            self.0,
            &mut [IoSliceMut::new(bytes)],
            &[RemoteIoVec {
                base: address,
                len: wanted,
            }],
        )?;
        if read == wanted {
            Ok(())
        } else {
            Err(Errno::EFAULT)
        }
    }

    pub fn bytes(self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_into(address as usize, &mut bytes).map(|()| bytes)
    }

    pub fn path(self, address: u64) -> nix::Result<OsString> {
        let mut bytes = Vec::new();
        while bytes.len() < libc::PATH_MAX as usize {
            // The page after the string's end may not be mapped.
            let (start, next) = (bytes.len(), (address as usize).wrapping_add(bytes.len()));
            bytes.resize(start + (PAGE - next % PAGE).min(512), 0);
            self.read_into(next, &mut bytes[start..])?;
            if let Some(end) = memchr::memchr(0, &bytes[start..]) {
                bytes.truncate(start + end);
                return Ok(OsString::from_vec(bytes));
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    pub fn c_string(self, address: u64) -> nix::Result<CString> {
        CString::new(self.path(address)?.into_vec()).map_err(|_| Errno::EINVAL)
    }

    /// A handle on the caller's descriptor, or for `AT_FDCWD` on its current folder.
    pub fn descriptor(self, fd: i32) -> nix::Result<OwnedFd> {
        let path = if fd == libc::AT_FDCWD {
            format!("/proc/{}/cwd", self.0)
        } else {
            format!("/proc/{}/fd/{fd}", self.0)
        };
        open(
            path.as_str(),
            OFlag::O_PATH | OFlag::O_CLOEXEC,
            Mode::empty(),
        )
        .map_err(|errno| {
            if errno == Errno::ENOENT {
                Errno::EBADF
            } else {
                errno
            }
        })
    }

    fn status(self, field: &str, radix: u32) -> nix::Result<u32> {
        let file = open(
            format!("/proc/{}/status", self.0).as_str(),
            OFlag::O_CLOEXEC,
            Mode::empty(),
        )?;
        let mut start = [0; 256];
        let length = nix::unistd::read(file, &mut start)?;
        let text = String::from_utf8_lossy(&start[..length]);
        let value = text.lines().find_map(|line| line.strip_prefix(field));
        value
            .and_then(|value| u32::from_str_radix(value.trim(), radix).ok())
            .ok_or(Errno::ESRCH)
    }

    pub fn process(self) -> nix::Result<Pid> {
        self.status("Tgid:", 10).map(|id| Pid::from_raw(id as i32))
    }

    /// Takes on the caller's umask, and returns `mode` for a new file.
    pub fn creation_mode(self, mode: u32) -> nix::Result<Mode> {
        nix::sys::stat::umask(Mode::from_bits_truncate(self.status("Umask:", 8)?));
        Ok(Mode::from_bits_truncate(mode))
    }
}
