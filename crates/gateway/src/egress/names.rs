//! A jail's name service. No query leaves this process, so no data can leave in one.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Mutex;

use ravenclaws_policy::hosts::{Destination, Host, HostRules};
use ravenclaws_protocol::lock;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Egress;

/// Stand-in addresses follow it. No packet is ever sent to one. They look public, in a block that hosts no public
/// service, because programs that guard against private addresses would refuse a reserved one.
const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(22, 22, 0, 1);
const MAX_NAMES: usize = 10_000;

pub(super) fn is_name_server(to: &Destination) -> bool {
    *to == Destination {
        host: Host::Address(NAME_SERVER.into()),
        port: 53,
    }
}

fn stand_in(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(NAME_SERVER.to_bits() + 1 + index as u32)
}

pub(super) struct Names(Mutex<Vec<String>>);

impl Names {
    pub fn new(hosts: &HostRules) -> Self {
        let listed = hosts
            .patterns()
            .filter_map(|pattern| pattern.single_name())
            .filter(|name| *name != "localhost");
        Self(Mutex::new(
            listed.take(MAX_NAMES).map(String::from).collect(),
        ))
    }

    fn address_for(&self, name: &str) -> Option<Ipv4Addr> {
        let mut names = lock(&self.0);
        if !names.iter().any(|known| known == name) && names.len() < MAX_NAMES {
            names.push(name.into());
        }
        names.iter().position(|known| known == name).map(stand_in)
    }

    /// The name that a stand-in address was given for.
    pub fn behind(&self, host: &Host) -> Option<Host> {
        let Host::Address(IpAddr::V4(address)) = host else {
            return None;
        };
        lock(&self.0)
            .get(address.to_bits().checked_sub(stand_in(0).to_bits())? as usize)
            .cloned()
            .map(Host::Name)
    }
}

/// The files that a jail is shown in place of the system's. Listed names are in `hosts` too, for resolvers that cannot use TCP.
pub fn resolver_files(hosts: &HostRules) -> [(&'static str, String); 3] {
    let machine = nix::unistd::gethostname().unwrap_or_default();
    let mut table = format!(
        "127.0.0.1 localhost {}\n::1 localhost\n",
        machine.to_string_lossy()
    );
    table.extend(
        lock(&Names::new(hosts).0)
            .iter()
            .enumerate()
            .map(|(index, name)| format!("{} {name}\n", stand_in(index))),
    );
    [
        ("/etc/hosts", table),
        (
            "/etc/resolv.conf",
            format!("nameserver {NAME_SERVER}\nsearch .\noptions use-vc attempts:1\n"),
        ),
        (
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files dns\n".into(),
        ),
    ]
}

/// The name that a DNS query asks about, and the length of the query up to the end of that question.
pub fn question(query: &[u8]) -> Option<(String, usize)> {
    let (mut labels, mut at) = (Vec::new(), 12);
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(
            str::from_utf8(
                query
                    .get(at + 1..at + 1 + length)
                    .filter(|_| length < 64 && at < 256)?,
            )
            .ok()?,
        );
        at += 1 + length;
    }
    (at + 5 <= query.len()).then(|| (labels.join("."), at + 5))
}

/// Answers DNS queries over TCP.
pub(super) async fn serve(mut stream: TcpStream, egress: &Egress) -> io::Result<()> {
    const NO_SUCH_NAME: u8 = 3;
    let mut refused = None;
    loop {
        let mut message = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut message).await?;
        let (name, length) = question(&message).ok_or(io::ErrorKind::InvalidData)?;
        message.truncate(length);
        let address = match Host::parse(&name) {
            // A resolver asks twice, for both kinds of address, and one refusal is enough for the log.
            Some(host @ Host::Name(_))
                if refused.as_ref() != Some(&name) && egress.admits_name(&host).await =>
            {
                egress.names.address_for(&host.to_string())
            }
            _ => None,
        };
        refused = address.is_none().then_some(name);
        let answer = address.filter(|_| message.ends_with(&[0, 1, 0, 1]));
        let code = if address.is_some() { 0 } else { NO_SUCH_NAME };
        message[2..12].copy_from_slice(&[
            0x85,
            0x80 | code,
            0,
            1,
            0,
            u8::from(answer.is_some()),
            0,
            0,
            0,
            0,
        ]);
        // A pointer to the name in the question, type A, class IN, an hour to live, and four bytes.
        message.extend(answer.iter().flat_map(|address| {
            [0xc0, 12, 0, 1, 0, 1, 0, 0, 0x0e, 0x10, 0, 4]
                .into_iter()
                .chain(address.octets())
        }));
        stream
            .write_all(&[&(message.len() as u16).to_be_bytes()[..], &message].concat())
            .await?;
    }
}
