//! Copies the control messages of a `sendmsg`, so that the broker can send them.
//!
//! The numbers of descriptors are replaced with those of the broker's copies. A message that is not
//! understood to its end is refused, since the kernel might find one of the broker's own in it.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::process;

use libc::{cmsghdr, in_pktinfo, in6_pktinfo};
use nix::errno::Errno;
use ravenclaws_sys::process::copy_descriptor;

use super::caller::CallingThread;
use super::operation::UserBuffer;
use super::sockets::field;

const MAX_CONTROL_BYTES: u64 = 16 * 1024;
/// The kernel's bound on the descriptors of one message.
const MAX_DESCRIPTORS: usize = 253;
const HEADER_BYTES: usize = size_of::<cmsghdr>();
const ANY_INTERFACE: u32 = 0;
const LOOPBACK_INTERFACE: u32 = 1;
const UDP_SEGMENT: i32 = 103;

#[derive(Default)]
pub struct ControlMessages {
    bytes: Vec<u8>,
    /// The descriptors that `bytes` names.
    files: Vec<OwnedFd>,
}

impl ControlMessages {
    pub fn read(caller: CallingThread, buffer: UserBuffer, is_udp: bool) -> nix::Result<Self> {
        let mut copy = Self::default();
        if buffer.size == 0 {
            return Ok(copy);
        }
        if buffer.size > MAX_CONTROL_BYTES {
            return Err(Errno::ENOBUFS);
        }

        let mut bytes = caller.read_memory(buffer.address, buffer.size as usize)?;
        let mut start = 0;
        while start + HEADER_BYTES <= bytes.len() {
            let rest = &mut bytes[start..];
            let length = usize::from_ne_bytes(field(rest, offset_of!(cmsghdr, cmsg_len))?);
            let level = i32::from_ne_bytes(field(rest, offset_of!(cmsghdr, cmsg_level))?);
            let kind = i32::from_ne_bytes(field(rest, offset_of!(cmsghdr, cmsg_type))?);
            let data = rest.get_mut(HEADER_BYTES..length).ok_or(Errno::EINVAL)?;

            match (level, kind) {
                _ if is_udp => require_no_other_route(level, kind, data)?,
                (libc::SOL_SOCKET, libc::SCM_RIGHTS) => copy.replace_descriptors(caller, data)?,
                (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => {
                    // The kernel lets a sender give only its own id, which is the first field.
                    let id = data.first_chunk_mut().ok_or(Errno::EINVAL)?;
                    *id = process::id().to_ne_bytes();
                }
                _ => {}
            }
            start += length.next_multiple_of(size_of::<usize>());
        }
        copy.bytes = bytes;
        Ok(copy)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn replace_descriptors(&mut self, caller: CallingThread, data: &mut [u8]) -> nix::Result<()> {
        let process = caller.process()?;
        let (numbers, _) = data.as_chunks_mut();
        for number in numbers {
            if self.files.len() == MAX_DESCRIPTORS {
                return Err(Errno::EINVAL);
            }
            let file = copy_descriptor(process, RawFd::from_ne_bytes(*number))?;
            *number = file.as_raw_fd().to_ne_bytes();
            self.files.push(file);
        }
        Ok(())
    }
}

/// Refuses a datagram's control message, unless it is known to leave the datagram on loopback.
fn require_no_other_route(level: i32, kind: i32, data: &[u8]) -> nix::Result<()> {
    let interface_offset = match (level, kind) {
        (libc::IPPROTO_IP, libc::IP_TOS | libc::IP_TTL)
        | (libc::IPPROTO_IPV6, libc::IPV6_TCLASS | libc::IPV6_HOPLIMIT)
        | (libc::IPPROTO_UDP, UDP_SEGMENT) => return Ok(()),
        (libc::IPPROTO_IP, libc::IP_PKTINFO) => offset_of!(in_pktinfo, ipi_ifindex),
        (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => offset_of!(in6_pktinfo, ipi6_ifindex),
        _ => return Err(Errno::EPERM),
    };
    match u32::from_ne_bytes(field(data, interface_offset)?) {
        ANY_INTERFACE | LOOPBACK_INTERFACE => Ok(()),
        _ => Err(Errno::EPERM),
    }
}
