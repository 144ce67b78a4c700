//! Binds and connects Unix sockets.
//!
//! A jail may connect to the sockets that it bound itself, to those in its private directories,
//! and to those that its rules name.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::unistd::fchdir;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_protocol::lock;
use ravenclaws_sys::files::descriptor_path;
use socket2::{SockAddr, Socket};

use super::caller::CallingThread;
use super::git::PathChange;
use super::operation::{FinalLink, PathAt};
use super::policy::{JailPolicy, path_for_report};
use super::resolve::{ResolvedPath, resolve};
use super::response::SyscallResponse;
use super::{Broker, to_errno};
use crate::spec::Violation;

/// How many socket files, and how many abstract names, are remembered as the jail's own.
const MAX_BOUND: usize = 512;

/// The Unix sockets that this jail has bound, with the newest first.
#[derive(Default)]
pub struct UnixSockets {
    /// Holding these files open keeps their inode numbers from being used again.
    files: Mutex<VecDeque<OwnedFd>>,
    /// The names do not include their leading NUL.
    abstract_names: Mutex<VecDeque<Vec<u8>>>,
}

impl UnixSockets {
    /// `name` is a path, or an abstract name with its leading NUL. If it is empty, the kernel
    /// chooses an abstract name.
    pub fn bind(
        &self,
        broker: &Broker,
        caller: CallingThread,
        socket: &Socket,
        name: &[u8],
    ) -> nix::Result<()> {
        match name {
            [] | [0, ..] => self.bind_abstract(socket, name),
            path => self.bind_path(broker, caller, socket, path),
        }
    }

    /// `name` is a path, or an abstract name with its leading NUL.
    pub fn connect(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        socket: Socket,
        name: &[u8],
    ) -> nix::Result<SyscallResponse> {
        if let [0, abstract_name @ ..] = name {
            if !self.has_bound_abstract_name(abstract_name) {
                return Err(Errno::ECONNREFUSED);
            }
            let address = unix_address(OsStr::from_bytes(name))?;
            return Ok(connect_blocking(socket, address, None));
        }

        let at = PathAt::cwd(OsStr::from_bytes(name));
        let target = resolve(&policy.rules, caller, &at, FinalLink::Follow)?;
        let file = target.open_path_only()?;
        self.require_connectable(policy, &target, &file)?;

        let address = unix_address(descriptor_path(&file))?;
        Ok(connect_blocking(socket, address, Some(file)))
    }

    fn bind_abstract(&self, socket: &Socket, name: &[u8]) -> nix::Result<()> {
        let address = unix_address(OsStr::from_bytes(name))?;
        socket.bind(&address).map_err(to_errno)?;

        let bound = socket.local_addr().map_err(to_errno)?;
        let bound_name = bound.as_abstract_namespace().unwrap_or_default();
        remember(&self.abstract_names, bound_name.to_vec());
        Ok(())
    }

    fn bind_path(
        &self,
        broker: &Broker,
        caller: CallingThread,
        socket: &Socket,
        path: &[u8],
    ) -> nix::Result<()> {
        // Programs read the address back and expect their own. So the path is bound as it was
        // given, under the lock that keeps every jail from changing where it leads.
        let _guard = broker.name_lock.acquire()?;

        let at = PathAt::cwd(OsStr::from_bytes(path));
        let target = resolve(&broker.policy.rules, caller, &at, FinalLink::NoFollow)?;
        if target.exists() {
            return Err(Errno::EADDRINUSE);
        }
        broker.policy.require(&target.path, Access::Write)?;
        broker.before_change(caller, &target.path, PathChange::Create)?;

        caller.adopt_umask()?;
        fchdir(caller.open_descriptor(libc::AT_FDCWD)?)?;
        // Paths such as `/proc/self` and `/dev/shm` lead elsewhere for the helper than the caller.
        let address = if path.starts_with(b"/proc/") || path.starts_with(b"/dev/") {
            unix_address(descriptor_path(&target.anchor).join(target.entry_name()?))?
        } else {
            unix_address(OsStr::from_bytes(path))?
        };
        socket.bind(&address).map_err(to_errno)?;

        remember(&self.files, target.open_path_only()?);
        Ok(())
    }

    fn require_connectable(
        &self,
        policy: &JailPolicy,
        target: &ResolvedPath,
        file: &OwnedFd,
    ) -> nix::Result<()> {
        let rules = &policy.rules;
        let is_bound_by_jail = self.has_bound_file(file);

        // No setting opens the sockets in our state directory, which control the running instances.
        if rules.paths.check(&target.path, Access::Read) == Err(PathRefusal::Sealed) {
            return Err(Errno::EACCES);
        }
        if is_bound_by_jail
            || rules.paths.is_private(&target.path)
            || rules.sockets.contains(&target.path)
        {
            return Ok(());
        }

        // glibc tries the socket of nscd on its own, and does without it.
        if target.is_socket() && !target.path.ends_with("nscd/socket") {
            policy.report(Violation::Socket {
                path: path_for_report(&target.path),
            });
        }
        Err(Errno::EACCES)
    }

    fn has_bound_abstract_name(&self, name: &[u8]) -> bool {
        lock(&self.abstract_names).iter().any(|bound| bound == name)
    }

    fn has_bound_file(&self, file: &OwnedFd) -> bool {
        lock(&self.files)
            .iter()
            .any(|bound| device_and_inode(bound) == device_and_inode(file))
    }
}

/// Connects on another thread. If `address` names a descriptor of the broker's, that is
/// `socket_file`, which stays open until the call has returned.
fn connect_blocking(
    socket: Socket,
    address: SockAddr,
    socket_file: Option<OwnedFd>,
) -> SyscallResponse {
    SyscallResponse::blocking(move |_, _| {
        let _held_open = socket_file;
        socket.connect(&address).map_err(to_errno)?;
        Ok(SyscallResponse::Success)
    })
}

fn remember<T>(list: &Mutex<VecDeque<T>>, item: T) {
    let mut list = lock(list);
    list.push_front(item);
    list.truncate(MAX_BOUND);
}

fn unix_address(name: impl AsRef<OsStr>) -> nix::Result<SockAddr> {
    SockAddr::unix(name.as_ref()).map_err(|_| Errno::ENAMETOOLONG)
}

fn device_and_inode(file: &OwnedFd) -> nix::Result<(libc::dev_t, libc::ino_t)> {
    let stat = fstat(file)?;
    Ok((stat.st_dev, stat.st_ino))
}
