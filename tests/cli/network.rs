//! What jailed programs can reach and who can reach them, against loopback servers.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use serde_json::json;

use crate::client::Client;
use crate::jail::{assert_stopped, on_each_landlock};
use crate::upstream::entry;
use crate::web::Site;
use crate::world::{OPEN, World, assert_has, eventually};

/// A bash script that sends one request and prints the reply.
fn get(host: &str, port: u16, headers: &str) -> String {
    format!(
        "exec 3<>/dev/tcp/{host}/{port} && printf 'GET /x HTTP/1.1\\r\\nHost: {host}\\r\\n%s\\r\\nConnection: close\\r\\n\\r\\n' \"{headers}\" >&3 && cat <&3"
    )
}

#[test]
fn a_listed_address_takes_a_plain_connection_and_each_one_is_logged() {
    on_each_landlock(|world| {
        let listed = Site::serving("200 OK", "listed");
        let other = Site::serving("200 OK", "other");
        let world = world(&format!("{OPEN}allowed_domains = ['{}']", listed.address));
        assert_has(
            world.jailed(&get("localhost", listed.port, "A: b")).ok(),
            "listed",
        );
        let refused = get("127.0.0.1", other.port, "A: b");
        assert_has(
            world.jailed(&refused).error(),
            &format!("add \"{}\" to [security] allowed_domains", other.address),
        );
        assert!(other.requests().is_empty() && world.unguarded(&refused).status == 0);
        let logged: Vec<_> = world
            .records("connection")
            .iter()
            .map(|record| (record["to"].clone(), record["allowed"] == true))
            .collect();
        assert!(
            logged.ends_with(&[(json!(listed.address), true), (json!(other.address), false)]),
            "{logged:?}"
        );
    });
}

#[test]
fn only_allowed_names_resolve_and_no_query_leaves() {
    let world = World::with(&format!(
        "{OPEN}allowed_domains = ['exact.test', '*.wild.test']"
    ));
    let answer = world.jailed(
        "for name in exact.test a.wild.test data.other.test; do getent ahostsv4 $name | head -1 | cut -d' ' -f1; done",
    );
    assert_eq!(answer.stdout(), "22.22.0.2\n22.22.0.3\n");
    assert_has(
        answer.ok(),
        "add \"data.other.test\" to [security] allowed_domains",
    );
    assert_eq!(world.records("connection")[0]["to"], "data.other.test");
}

#[test]
fn a_program_that_only_reads_has_no_network() {
    let site = Site::serving("200 OK", "");
    let world = World::with(&format!("{OPEN}allowed_domains = ['{}']", site.address));
    let connect = format!("d=/dev/tcp; echo > $d/127.0.0.1/{}", site.port);
    world.shell(&connect).error();
    world.jailed(&connect).ok();
}

#[test]
fn a_jail_reaches_its_own_listeners_and_granted_sockets() {
    on_each_landlock(|world| {
        let world = world(&format!(
            "{OPEN}allowed_sockets = ['../outside/agent.sock']"
        ));
        let _listeners = ["agent.sock", "other.sock"]
            .map(|name| UnixListener::bind(world.path("../outside").join(name)).unwrap());
        world.build_probe();
        let script = "./probe own-tcp 0; ./probe own-unix own.sock; ./probe own-unix $TMPDIR/s; ./probe own-unix @own$$; ./probe unix ../outside/agent.sock";
        assert_eq!(world.jailed(script).ok(), "ok\n".repeat(5));
        assert_has(
            world.jailed("./probe unix ../outside/other.sock").error(),
            "allowed_sockets",
        );
        assert_stopped(
            &world,
            &[
                "./probe unix ../outside/other.sock",
                "./probe own-unix ../outside/new.sock",
            ],
        );
    });
}

#[test]
fn others_reach_a_dev_server_only_on_a_listed_port() {
    let start = 20_000 + (std::process::id() % 10_000) as u16;
    let mut free = (start..32_000).filter(|port| TcpListener::bind(("0.0.0.0", *port)).is_ok());
    let listed = free.next().unwrap();
    let private = free.next().unwrap();
    let world = World::with(&format!("{OPEN}listen_ports = [{listed}]"));
    world.build_probe();
    let mut client = Client::start(&world);
    let mut printed = client
        .call(
            "shell",
            json!({"command": format!("./probe serve {listed} & ./probe serve {private}"), "background": true}),
        )
        .ok()
        .to_owned();
    eventually(|| {
        printed += client.call("job", json!({"id": 1})).ok();
        printed.matches("listening").count() == 2
            && printed.contains(&format!("add {private} to [security] listen_ports"))
    });
    let dial = |port| {
        TcpStream::connect_timeout(
            &SocketAddr::from(([127, 0, 0, 1], port)),
            Duration::from_millis(500),
        )
    };
    let mut greeting = String::new();
    TcpStream::connect(("127.0.0.1", listed))
        .unwrap()
        .read_to_string(&mut greeting)
        .unwrap();
    assert!(greeting == "hello\n" && dial(private).is_err());
    client
        .call("shell", json!({"command": format!("./probe tcp {listed}")}))
        .ok();
    client
        .call(
            "shell",
            json!({"command": format!("./probe tcp {private}")}),
        )
        .ok();
    world.shell(&format!("./probe tcp {listed}")).ok();
    world.shell(&format!("./probe tcp {private}")).error();
}

#[test]
fn an_outer_proxy_carries_what_is_not_loopback() {
    // Only the proxy sees a socket. TCP cannot even try a multicast address, so a fault here would send nothing.
    let proxy = Site::new(|head, stream| {
        stream.write_all(if head.starts_with("CONNECT") {
            b"HTTP/1.1 200 OK\r\n\r\ntunnelled"
        } else {
            b"HTTP/1.1 200 OK\r\n\r\nforwarded"
        })
    });
    let mut world = World::with(&format!("{OPEN}allowed_domains = ['224.0.0.1']"));
    world.env.push((
        "ALL_PROXY".into(),
        format!("http://me:pass@{}", proxy.address),
    ));
    assert_eq!(
        world.jailed("cat < /dev/tcp/224.0.0.1/443").ok(),
        "tunnelled"
    );
    assert_has(
        world.jailed(&get("224.0.0.1", 80, "A: b")).ok(),
        "forwarded",
    );
    assert_eq!(
        world
            .call("web_fetch", json!({"url": "http://224.0.0.1/"}))
            .ok(),
        "forwarded"
    );
    assert_has(
        &proxy.requests()[0],
        "CONNECT 224.0.0.1:443 HTTP/1.1\nHost: 224.0.0.1:443\nProxy-Authorization: Basic bWU6cGFzcw==",
    );
    assert_has(&proxy.requests()[1], "GET http://224.0.0.1/x ");
}

#[test]
fn a_secret_reaches_only_the_authentication_headers_of_its_hosts() {
    let echo = || {
        Site::new(|head, stream| {
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{head}")
        })
    };
    let named = echo();
    let other = echo();
    let secrets = format!(
        "secrets = {{ TOKEN = {{ from = 'env:REAL', hosts = ['{}'] }} }}",
        named.address
    );
    let mut world = World::with(&entry(
        "s",
        &format!(
            "auto_approve = ['*']\nread_only_paths = ['.']\nallowed_domains = ['{}']\n{secrets}",
            other.address
        ),
    ));
    assert_has(
        world.run(&["mcp", "list"]).stdout,
        "env:REAL, which is missing",
    );
    world.env.push(("REAL".into(), "the-real-value".into()));
    let headers =
        "Authorization: Bearer $TOKEN\"$'\\r\\n'\"X-Api-Key: $TOKEN\"$'\\r\\n'\"Cookie: $TOKEN";
    let basic = "Authorization: Basic $(printf me:$TOKEN | base64 -w0)";
    let requests = [
        get("127.0.0.1", named.port, headers),
        get("127.0.0.1", named.port, basic),
        get("127.0.0.1", other.port, headers),
    ];
    world.write(
        "script.sh",
        format!(
            "({}; env; cat /proc/*/environ /proc/*/cmdline) 2>&1 | tr -cd '[:print:]'",
            requests.join("; ")
        ),
    );
    let seen = world.call("s__run", json!({"command": "bash script.sh"}));
    for header in [
        "authorization: Bearer the-real-value",
        "x-api-key: the-real-value",
        "cookie: ravenclaws_stand_in_",
    ] {
        assert_has(&named.requests()[0], header);
    }
    assert_has(&named.requests()[1], "Basic bWU6dGhlLXJlYWwtdmFsdWU=");
    assert_has(seen.ok(), "authorization: Bearer ravenclaws_stand_in_");
    for text in [
        seen.ok(),
        &other.requests()[0],
        &world.read("../state/audit.jsonl"),
    ] {
        assert!(!text.contains("the-real-value") && !text.contains("bWU6dGhlLXJlYWwtdmFsdWU"));
    }
}

#[test]
fn what_a_program_sent_before_it_exited_still_arrives() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let reader = std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        let mut total = 0;
        while let Ok(read @ 1..) = stream.read(&mut [0; 65536]) {
            total += read;
            std::thread::sleep(Duration::from_millis(10));
        }
        total
    });
    let world = World::with(&format!("{OPEN}allowed_domains = ['{address}']"));
    world
        .jailed(&format!(
            "head -c 12000000 /dev/zero > /dev/tcp/127.0.0.1/{}",
            address.port()
        ))
        .ok();
    assert_eq!(reader.join().unwrap(), 12_000_000);
}
