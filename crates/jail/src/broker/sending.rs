//! Handles the calls that can name where a datagram goes: `sendto`, `sendmsg` and `sendmmsg`.
//!
//! The filter can see neither the address nor the kind of socket, and another thread could change
//! both after the broker has looked. So the broker sends a copy of the message itself. Only a caller
//! that alone can change its descriptors is left to the kernel, and only if its socket is not UDP.

use std::io::IoSlice;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::time::Instant;

use libc::{c_long, iovec, mmsghdr, msghdr};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use ravenclaws_sys::process::copy_descriptor;
use ravenclaws_sys::seccomp::SeccompNotification;
use socket2::{Domain, MsgHdr, SockAddr, Socket, Type};

use super::bound_socket::{ProcessFd, is_udp, specified};
use super::caller::CallingThread;
use super::control_messages::ControlMessages;
use super::operation::UserBuffer;
use super::response::SyscallResponse;
use super::sockets::{SocketAddress, field};
use super::{Broker, signals, to_errno};
use crate::stat::ProcessStat;
use crate::status::ThreadStatus;

pub const SEND_CALLS: &[c_long] = &[libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg];

/// The kernel's bound on the buffers of a message, and on the messages of a call.
const MAX_PARTS: u64 = 1024;
/// How much of a stream is copied at a time, and the longest message of any other socket.
const MAX_PIECE_BYTES: u64 = 256 * 1024;
const SIGNAL_POLL_INTERVAL_MS: u8 = 20;

/// Where the parts of one message lie in the caller's memory.
struct Message {
    address: UserBuffer,
    data: Vec<UserBuffer>,
    control: UserBuffer,
}

/// One call, with the broker's copy of its socket.
struct Sending {
    caller: CallingThread,
    call: SeccompNotification,
    holder: ProcessFd,
    socket: Socket,
    flags: i32,
    is_udp: bool,
    is_stream: bool,
    may_wait: bool,
}

impl Broker {
    /// Handles any of the [`SEND_CALLS`].
    pub(super) fn handle_send(
        &self,
        caller: CallingThread,
        call: &SeccompNotification,
    ) -> nix::Result<SyscallResponse> {
        let holder = ProcessFd {
            process: caller.process()?,
            fd: call.args[0] as i32,
        };
        // This comes before the socket is looked at, so that no thread can swap it and then end.
        let is_alone = !self.shares_descriptors.load(Ordering::Relaxed)
            && ProcessStat::read(holder.process).is_some_and(|stat| stat.threads == 1);
        let socket = Socket::from(copy_descriptor(holder.process, holder.fd)?);
        let is_udp = is_udp(&socket);
        if is_alone && !is_udp {
            return Ok(SyscallResponse::Continue);
        }

        let flags_index = if call.number == libc::SYS_sendmsg {
            2
        } else {
            3
        };
        let flags = call.args[flags_index] as i32;
        // With these, the kernel would use the broker's buffer, or the address, after the call.
        if flags & libc::MSG_ZEROCOPY != 0 || (is_udp && flags & libc::MSG_MORE != 0) {
            return Err(Errno::ENOBUFS);
        }
        let is_blocking =
            flags & libc::MSG_DONTWAIT == 0 && !socket.nonblocking().map_err(to_errno)?;
        let sending = Sending {
            caller,
            call: *call,
            holder,
            flags,
            is_udp,
            is_stream: socket.r#type().map_err(to_errno)? == Type::STREAM,
            // On loopback, a datagram that finds no room is dropped.
            may_wait: is_blocking && !is_udp,
            socket,
        };
        if sending.may_wait {
            return Ok(SyscallResponse::blocking(move |broker, _| {
                sending.run(broker)
            }));
        }
        sending.run(self)
    }
}

impl Sending {
    fn run(&self, broker: &Broker) -> nix::Result<SyscallResponse> {
        let [_fd, address, size, _, destination, destination_size] = self.call.args;
        let sent = match self.call.number {
            libc::SYS_sendto => {
                let message = Message {
                    address: UserBuffer {
                        address: destination,
                        size: u64::from(destination_size as u32),
                    },
                    data: vec![UserBuffer { address, size }],
                    control: UserBuffer {
                        address: 0,
                        size: 0,
                    },
                };
                self.send(broker, &message)
            }
            libc::SYS_sendmsg => self.send(broker, &Message::read(self.caller, address)?),
            _ => self.send_many(broker, address, u64::from(size as u32).min(MAX_PARTS)),
        };

        match sent {
            Ok(count) => Ok(SyscallResponse::Value(count as i64)),
            Err(Errno::EINTR) if signals::interrupt(&broker.tracer, self.caller) => {
                Ok(SyscallResponse::Interrupted)
            }
            Err(errno) => {
                if errno == Errno::EPIPE && self.is_stream && self.flags & libc::MSG_NOSIGNAL == 0 {
                    let _ = kill(self.holder.process, Signal::SIGPIPE);
                }
                Err(errno)
            }
        }
    }

    /// Returns how many messages were sent. An error is returned only for the first.
    fn send_many(&self, broker: &Broker, array: u64, count: u64) -> nix::Result<u64> {
        for index in 0..count {
            let entry = array.wrapping_add(index * size_of::<mmsghdr>() as u64);
            let outcome = Message::read(self.caller, entry).and_then(|message| {
                let sent = self.send(broker, &message)?;
                let length_field = entry.wrapping_add(offset_of!(mmsghdr, msg_len) as u64);
                self.caller
                    .write_memory(length_field, &(sent as u32).to_ne_bytes())?;
                Ok(sent == message.length())
            });
            match outcome {
                Ok(true) => {}
                Ok(false) => return Ok(index + 1),
                Err(errno) if index == 0 => return Err(errno),
                Err(_) => return Ok(index),
            }
        }
        Ok(count)
    }

    /// Returns how many bytes were sent.
    fn send(&self, broker: &Broker, message: &Message) -> nix::Result<u64> {
        let length = message.length();
        if !self.is_stream && length > MAX_PIECE_BYTES {
            return Err(Errno::EMSGSIZE);
        }

        let mut destination = None;
        let mut _receiver = None;
        if message.address.address != 0 && message.address.size != 0 {
            let UserBuffer { address, size } = message.address;
            match SocketAddress::read(self.caller, address, size as i32)? {
                SocketAddress::Inet(address) if self.is_udp => {
                    let address = specified(address);
                    _receiver = Some(broker.admit_datagram(&self.socket, self.holder, address)?);
                    destination = Some(SockAddr::from(address));
                }
                _ if self.is_udp => return Err(Errno::EAFNOSUPPORT),
                _ if self.socket.domain().map_err(to_errno)? == Domain::UNIX => {
                    return Err(Errno::EISCONN);
                }
                // TCP ignores an address, and netlink sends to the kernel without one.
                _ => {}
            }
        }

        let control = ControlMessages::read(self.caller, message.control, self.is_udp)?;
        let first = message.piece(self.caller, 0)?;
        let mut sent = self.send_piece(broker, destination.as_ref(), &first, control.bytes())?;
        while self.may_wait && sent < length {
            let piece = message.piece(self.caller, sent);
            match piece.and_then(|piece| self.send_piece(broker, None, &piece, &[])) {
                Ok(count) => sent += count,
                Err(_) => break,
            }
        }
        Ok(sent)
    }

    fn send_piece(
        &self,
        broker: &Broker,
        destination: Option<&SockAddr>,
        data: &[u8],
        control: &[u8],
    ) -> nix::Result<u64> {
        let buffers = [IoSlice::new(data)];
        let mut header = MsgHdr::new().with_buffers(&buffers).with_control(control);
        if let Some(destination) = destination {
            header = header.with_addr(destination);
        }

        let flags = self.flags | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let start = Instant::now();
        loop {
            match self.socket.sendmsg(&header, flags).map_err(to_errno) {
                Err(Errno::EAGAIN) if self.may_wait => self.wait_for_room(broker, start)?,
                result => return result.map(|count| count as u64),
            }
        }
    }

    /// Waits a moment. Fails if the caller's own wait, which began at `start`, would have ended.
    fn wait_for_room(&self, broker: &Broker, start: Instant) -> nix::Result<()> {
        broker.listener.check_pending(self.call.id)?;
        if ThreadStatus::read(self.caller.thread).has_signal() {
            return Err(Errno::EINTR);
        }
        let timeout = self.socket.write_timeout().map_err(to_errno)?;
        if timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
            return Err(Errno::EAGAIN);
        }
        let mut watched = [PollFd::new(self.socket.as_fd(), PollFlags::POLLOUT)];
        poll(&mut watched, SIGNAL_POLL_INTERVAL_MS)?;
        Ok(())
    }
}

impl Message {
    /// Reads the `struct msghdr` at `address`.
    fn read(caller: CallingThread, address: u64) -> nix::Result<Self> {
        let header = caller.read_memory(address, size_of::<msghdr>())?;
        let word = |offset| field(&header, offset).map(u64::from_ne_bytes);

        let count = word(offset_of!(msghdr, msg_iovlen))?;
        if count > MAX_PARTS {
            return Err(Errno::EMSGSIZE);
        }
        let vector_bytes = count as usize * size_of::<iovec>();
        let vector = caller.read_memory(word(offset_of!(msghdr, msg_iov))?, vector_bytes)?;
        let mut data = Vec::new();
        for entry in vector.chunks(size_of::<iovec>()) {
            data.push(UserBuffer {
                address: u64::from_ne_bytes(field(entry, offset_of!(iovec, iov_base))?),
                size: u64::from_ne_bytes(field(entry, offset_of!(iovec, iov_len))?),
            });
        }

        let address_size = u32::from_ne_bytes(field(&header, offset_of!(msghdr, msg_namelen))?);
        Ok(Self {
            address: UserBuffer {
                address: word(offset_of!(msghdr, msg_name))?,
                size: address_size.into(),
            },
            data,
            control: UserBuffer {
                address: word(offset_of!(msghdr, msg_control))?,
                size: word(offset_of!(msghdr, msg_controllen))?,
            },
        })
    }

    fn length(&self) -> u64 {
        let sizes = self.data.iter().map(|buffer| buffer.size);
        sizes.fold(0, u64::saturating_add)
    }

    /// Copies up to [`MAX_PIECE_BYTES`] of the data, from `offset` on.
    fn piece(&self, caller: CallingThread, mut offset: u64) -> nix::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for buffer in &self.data {
            let skipped = offset.min(buffer.size);
            offset -= skipped;
            let size = (buffer.size - skipped).min(MAX_PIECE_BYTES - bytes.len() as u64);
            if size > 0 {
                let start = buffer.address.wrapping_add(skipped);
                bytes.append(&mut caller.read_memory(start, size as usize)?);
            }
        }
        Ok(bytes)
    }
}
