//! Messages with attached descriptors, over a Unix socket that keeps message boundaries.
//!
//! Every descriptor that is made or received here is closed on exec.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, recv,
    recvmsg, sendmsg, socketpair,
};

const MAX_MESSAGE_BYTES: usize = 16 * 1024;
/// How many attached descriptors [`receive`] makes room for.
const MAX_DESCRIPTORS: usize = 6;

/// Makes the two ends of a channel.
pub fn pair() -> nix::Result<(OwnedFd, OwnedFd)> {
    socketpair(
        AddressFamily::Unix,
        SockType::SeqPacket,
        None,
        SockFlag::SOCK_CLOEXEC,
    )
}

/// Sends one message. If the peer is gone, this returns an error and raises no `SIGPIPE`.
pub fn send(socket: impl AsFd, bytes: &[u8], attached: &[BorrowedFd<'_>]) -> nix::Result<()> {
    let fds: Vec<RawFd> = attached.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&fds)];
    let control: &[ControlMessage<'_>] = if fds.is_empty() { &[] } else { &rights };

    sendmsg::<()>(
        socket.as_fd().as_raw_fd(),
        &[IoSlice::new(bytes)],
        control,
        MsgFlags::MSG_NOSIGNAL,
        None,
    )?;
    Ok(())
}

/// Returns the next message and its descriptors, of which there may be six at most.
///
/// An empty message means that the peer is gone.
pub fn receive(socket: impl AsFd) -> nix::Result<(Vec<u8>, Vec<OwnedFd>)> {
    receive_with(socket, MAX_MESSAGE_BYTES, MsgFlags::empty())
}

/// Like [`receive`], for a message of up to `max_bytes`. It fails with `EAGAIN` if none is waiting.
pub fn receive_waiting(socket: impl AsFd, max_bytes: usize) -> nix::Result<Vec<u8>> {
    // Looking first saves making the buffer, and the usual answer is that nothing is waiting.
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC;
    let length = recv(socket.as_fd().as_raw_fd(), &mut [], flags)?;
    let (bytes, _) = receive_with(socket, length.min(max_bytes), MsgFlags::MSG_DONTWAIT)?;
    Ok(bytes)
}

fn receive_with(
    socket: impl AsFd,
    max_bytes: usize,
    flags: MsgFlags,
) -> nix::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut bytes = vec![0; max_bytes];
    let mut control_buffer = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
    let mut slices = [IoSliceMut::new(&mut bytes)];
    let message = recvmsg::<()>(
        socket.as_fd().as_raw_fd(),
        &mut slices,
        Some(&mut control_buffer),
        flags | MsgFlags::MSG_CMSG_CLOEXEC,
    )?;

    let mut attached = Vec::new();
    for control in message.cmsgs()? {
        let ControlMessageOwned::ScmRights(fds) = control else {
            continue;
        };
        for fd in fds {
            // SAFETY: the kernel opened this descriptor during the `recvmsg` above, and told its
            // number to no other code. nix does not close it, and this loop visits it once.
            attached.push(unsafe { OwnedFd::from_raw_fd(fd) });
        }
    }

    let length = message.bytes;
    bytes.truncate(length);
    Ok((bytes, attached))
}

/// Sets a socket option whose value is an `int`.
pub fn set_option(socket: impl AsFd, level: i32, name: i32, value: i32) -> nix::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel reads at most `length` bytes through the pointer. That is the size of
    // `value`, which outlives the call. `socket` keeps the descriptor open.
    let result = unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), length) };
    Errno::result(result)?;
    Ok(())
}

/// Ends the connection of a datagram socket.
pub fn disconnect(socket: impl AsFd) -> nix::Result<()> {
    let nowhere = libc::sockaddr {
        sa_family: libc::AF_UNSPEC as libc::sa_family_t,
        sa_data: [0; 14],
    };
    let length = size_of_val(&nowhere) as libc::socklen_t;
    // SAFETY: the kernel reads at most `length` bytes through the pointer. That is the size of
    // `nowhere`, which outlives the call. `socket` keeps the descriptor open.
    let result = unsafe { libc::connect(socket.as_fd().as_raw_fd(), &raw const nowhere, length) };
    Errno::result(result)?;
    Ok(())
}
