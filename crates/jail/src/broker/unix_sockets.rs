//! Binds and connects Unix sockets.
//!
//! A jail may connect to the sockets that it or another jail of its run has bound, and to those that
//! its rules name. One that belongs to no run also reaches those in its private directories.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::unistd::fchdir;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_protocol::lock;
use ravenclaws_sys::files::descriptor_path;
use socket2::{Domain, SockAddr, Socket, Type};

use super::caller::CallingThread;
use super::git::PathChange;
use super::operation::{FinalLink, PathAt};
use super::policy::path_for_report;
use super::resolve::{ResolvedPath, resolve};
use super::response::SyscallResponse;
use super::{Broker, shared_temp, to_errno};
use crate::peers::PeerRequest;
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
        broker: &Broker,
        caller: CallingThread,
        socket: Socket,
        name: &[u8],
    ) -> nix::Result<SyscallResponse> {
        if let [0, abstract_name @ ..] = name {
            let name = abstract_name.to_vec();
            return Ok(SyscallResponse::blocking(move |broker, _| {
                if broker.unix_sockets.has_bound_abstract_name(&name) {
                    connect_abstract(&socket, &name)?;
                } else {
                    // Landlock lets only the helper of the listener's jail make this connection.
                    let request = PeerRequest::ConnectAbstract(name);
                    let answer = broker.peers.ask_with(request, Some(socket.as_fd()));
                    answer.ok_or(Errno::ECONNREFUSED)?.result()?;
                }
                Ok(SyscallResponse::Success)
            }));
        }

        let at = PathAt::cwd(OsStr::from_bytes(name));
        let target = resolve(&broker.policy.rules, caller, &at, FinalLink::Follow)?;
        let file = target.open_path_only()?;
        self.require_connectable(broker, &target, &file)?;

        Ok(SyscallResponse::blocking(move |_, _| {
            let address = unix_address(descriptor_path(&file))?;
            socket.connect(&address).map_err(to_errno)?;
            Ok(SyscallResponse::Success)
        }))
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
        shared_temp::make(&broker.policy.rules, &target.path, || {
            socket.bind(&address).map_err(to_errno)
        })?;

        remember(&self.files, target.open_path_only()?);
        Ok(())
    }

    fn require_connectable(
        &self,
        broker: &Broker,
        target: &ResolvedPath,
        file: &OwnedFd,
    ) -> nix::Result<()> {
        let policy = &broker.policy;
        let rules = &policy.rules;

        // No setting opens the sockets in our state directory, which control the running instances.
        if rules.paths.check(&target.path, Access::Read) == Err(PathRefusal::Sealed) {
            return Err(Errno::EACCES);
        }
        let (device, inode) = device_and_inode(file)?;
        // A command's private directories may be those of other runs too.
        let is_private = !broker.peers.is_in_run && rules.paths.is_private(&target.path);
        if is_private
            || self.has_bound_file((device, inode))
            || rules.sockets.contains(&target.path)
            || broker
                .peers
                .ask(PeerRequest::SocketFile { device, inode })
                .is_some()
        {
            return Ok(());
        }

        // By this error, a program knows the file that its daemon has left, and starts another.
        if policy.allows(&target.path, Access::Write) && is_abandoned(file) {
            return Err(Errno::ECONNREFUSED);
        }

        // glibc tries the socket of nscd on its own, and does without it.
        if target.is_socket() && !target.path.ends_with("nscd/socket") {
            policy.report(Violation::Socket {
                path: path_for_report(&target.path),
            });
        }
        Err(Errno::EACCES)
    }

    pub fn has_bound_abstract_name(&self, name: &[u8]) -> bool {
        lock(&self.abstract_names).iter().any(|bound| bound == name)
    }

    pub fn has_bound_file(&self, identity: (libc::dev_t, libc::ino_t)) -> bool {
        lock(&self.files)
            .iter()
            .any(|bound| device_and_inode(bound) == Ok(identity))
    }
}

/// `name` does not include its leading NUL. This may block.
pub fn connect_abstract(socket: &Socket, name: &[u8]) -> nix::Result<()> {
    let address = unix_address(OsStr::from_bytes(&[&[0], name].concat()))?;
    socket.connect(&address).map_err(to_errno)
}

/// Whether no socket is bound to `file`. A listener notices nothing of a datagram socket's attempt.
fn is_abandoned(file: &OwnedFd) -> bool {
    let attempt = Socket::new(Domain::UNIX, Type::DGRAM, None)
        .and_then(|socket| socket.connect(&SockAddr::unix(descriptor_path(file))?));
    attempt.map_err(to_errno) == Err(Errno::ECONNREFUSED)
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
