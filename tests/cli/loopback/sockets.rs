//! TCP, Unix sockets and UDP among a run's commands, and what data flow makes of them.

use std::net::{TcpListener, UdpSocket};

use serde_json::json;

use super::{leave_peer, run, with_peer};
use crate::client::Client;
use crate::jail::on_each_landlock;
use crate::web::Site;
use crate::world::{OPEN, World, assert_has, eventually};

const WAYS_TO_SEND: [&str; 4] = ["sendto", "sendmsg", "sendmmsg", "connect"];
const KILL_PEER: &str =
    "kill $(cat pid); while kill -0 $(cat pid) 2>/dev/null; do sleep 0.01; done";

#[track_caller]
fn assert_nothing_came(socket: &UdpSocket) {
    socket.set_nonblocking(true).unwrap();
    assert!(socket.recv(&mut [0; 16]).is_err());
}

#[test]
fn a_later_call_reaches_a_server_at_any_address_and_another_run_does_not() {
    let world = with_peer(World::with(OPEN));
    let mut client = Client::start(&world);
    let name = format!("@peer{}", client.child.id());
    for (bound, dialled) in [
        ("127.0.0.1 0", "127.0.0.1 $(cat port)"),
        ("0.0.0.0 0", "127.0.0.1 $(cat port)"),
        ("::1 0", "::1 $(cat port)"),
        ("app.sock -", "app.sock -"),
        ("$HOME/app.sock -", "$HOME/app.sock -"),
        (&format!("{name} -"), &format!("{name} -")),
    ] {
        leave_peer(&world, &mut client, &format!("serve {bound}"));
        let get = format!("./peer get {dialled}");
        assert_eq!(run(&world, &mut client, &get).ok(), "hello\n");
        world.jailed(&get).error();
    }
}

#[test]
fn localhost_is_tried_at_both_its_addresses_with_no_note() {
    on_each_landlock(|world| {
        let world = with_peer(world(OPEN));
        let mut client = Client::start(&world);
        let port = leave_peer(&world, &mut client, "serve 127.0.0.1 0");
        let script = format!("./peer get ::1 {port} 2>/dev/null || ./peer get 127.0.0.1 {port}");
        assert_eq!(run(&world, &mut client, &script).ok(), "hello\n");
    });
}

#[test]
fn a_service_that_takes_the_port_afterwards_is_out_of_reach_until_the_fix_is_followed() {
    // With no host allowed, `web_fetch` would be hidden.
    let world = with_peer(World::with(&format!(
        "{OPEN}allowed_domains = ['unused.test']"
    )));
    let mut client = Client::start(&world);
    let port = leave_peer(&world, &mut client, "serve 127.0.0.1 0");
    let url = json!({"url": format!("http://localhost:{port}/")});
    assert_has(client.call("web_fetch", url.clone()).ok(), "hello");
    assert_eq!(
        world.call("web_fetch", url.clone()).denied_by(),
        "allowed_domains"
    );

    // The job goes on, so that its jail still remembers the port.
    let script = "./peer serve 127.0.0.1 0 & echo $! > pid; sleep 600 & until [ -s port ]; do sleep 0.01; done";
    run(&world, &mut client, &format!("rm port; {script}")).ok();
    run(&world, &mut client, KILL_PEER).ok();
    let address = format!("127.0.0.1:{}", world.read("port"));
    let get = "./peer get 127.0.0.1 $(cat port) no-answer";
    assert_has(
        run(&world, &mut client, get).error(),
        &format!("Nothing listens at {address}"),
    );

    let service = TcpListener::bind(&address).unwrap();
    service.set_nonblocking(true).unwrap();
    let fix = format!("add \"{address}\" to [security] allowed_domains");
    assert_has(run(&world, &mut client, get).error(), &fix);
    assert_has(
        client
            .call("web_fetch", json!({"url": format!("http://{address}/")}))
            .error(),
        &fix,
    );
    assert!(service.accept().is_err());

    world.write(
        "agent.toml",
        format!("{OPEN}allowed_domains = ['{address}']"),
    );
    world.jailed(get).ok();
}

#[test]
fn a_handshake_that_waits_for_a_full_listener_never_reaches_its_successor() {
    let world = with_peer(World::with(OPEN));
    let mut client = Client::start(&world);
    let address = format!(
        "127.0.0.1:{}",
        leave_peer(&world, &mut client, "stall 127.0.0.1 0")
    );
    let mut service = None;
    eventually(|| {
        service = TcpListener::bind(&address).ok();
        service.is_some()
    });
    world.write("go", "");
    let ended = client.call("job", json!({"id": 1, "wait_secs": 30}));
    assert_eq!(ended.0["structuredContent"]["running"], false);

    let service = service.unwrap();
    service.set_nonblocking(true).unwrap();
    assert!(service.accept().is_err());
}

#[test]
fn a_grant_does_not_open_another_runs_listener_and_the_result_says_why() {
    let world = with_peer(World::with(&format!(
        "{OPEN}allowed_domains = ['127.0.0.1:*']"
    )));
    let mut client = Client::start(&world);
    leave_peer(&world, &mut client, "serve 127.0.0.1 0");
    let get = "./peer get 127.0.0.1 $(cat port)";
    assert_eq!(run(&world, &mut client, get).ok(), "hello\n");
    assert_has(world.jailed(get).error(), "listen_ports");
}

#[test]
fn the_socket_file_of_a_daemon_that_has_ended_refuses_as_it_does_unjailed() {
    let world = with_peer(World::with(OPEN));
    let mut client = Client::start(&world);
    leave_peer(&world, &mut client, "serve app.sock -");
    client.close();
    let answer = world.jailed("./peer get app.sock -");
    assert_eq!(
        answer.error(),
        "[stderr]\npeer: Connection refused\n[exit code 1]"
    );
}

#[test]
fn udp_goes_to_the_runs_own_programs_and_to_nothing_else() {
    on_each_landlock(|world| {
        let world = with_peer(world(OPEN));
        let mut client = Client::start(&world);
        let service = UdpSocket::bind("127.0.0.1:0").unwrap();
        let service_port = service.local_addr().unwrap().port();
        let port = leave_peer(&world, &mut client, "udp-serve 0.0.0.0 0");

        for way in WAYS_TO_SEND {
            let to_own = format!("./peer {way} 127.0.0.1 {port}");
            assert_eq!(run(&world, &mut client, &to_own).ok(), "hello\n");
            let to_service = format!("./peer {way} 127.0.0.1 {service_port} no-answer");
            assert_has(
                run(&world, &mut client, &to_service).error(),
                "Refused: UDP to",
            );
            assert_nothing_came(&service);
            assert_eq!(world.unguarded(&to_service).status, 0);
            eventually(|| service.recv(&mut [0; 16]).is_ok());
        }
        world
            .jailed(&format!("./peer sendto 127.0.0.1 {port} no-answer"))
            .error();
    });
}

#[test]
fn udp_does_not_reach_a_service_that_shares_the_port_or_takes_it_afterwards() {
    let world = with_peer(World::with(OPEN));
    let mut service = world
        .program("./peer")
        .args(["udp-serve", "127.0.0.1", "0"])
        .spawn()
        .unwrap();
    eventually(|| world.unguarded("test -s port").status == 0);
    let share = "./peer share 0.0.0.0 $(cat port)";
    let jailed = world.jailed(share);
    let unguarded = world.unguarded(share);
    service.kill().unwrap();
    service.wait().unwrap();
    assert_has(jailed.error(), "Address already in use");
    assert_eq!(unguarded.status, 0);

    let mut client = Client::start(&world);
    let address = format!(
        "127.0.0.1:{}",
        leave_peer(&world, &mut client, "outlive 127.0.0.1 0")
    );
    eventually(|| UdpSocket::bind(&address).is_ok());
    let service = UdpSocket::bind(&address).unwrap();
    world.write("go", "");
    let ended = client.call("job", json!({"id": 1, "wait_secs": 30}));
    assert_eq!(ended.0["structuredContent"]["running"], false);
    assert_nothing_came(&service);
}

#[test]
fn a_thread_sends_descriptors_and_long_messages_as_it_does_unjailed() {
    let world = with_peer(World::with(OPEN));
    assert_eq!(world.shell("./peer pass - -").ok(), "hello\n");
}

#[test]
fn a_program_opens_dev_tty_only_in_a_terminal_of_its_own() {
    let world = with_peer(World::with(OPEN));
    assert_eq!(world.shell("./peer tty - -").ok(), "hello");
    assert_has(
        world.jailed("echo x > /dev/tty").error(),
        "No such device or address",
    );
}

#[test]
fn a_granted_local_service_is_not_outside_content_unless_it_is_an_mcp_server() {
    let database = Site::serving("200 OK", "rows");
    let granted = format!("{OPEN}allowed_domains = ['{}']\n", database.address);
    let query = format!("cat README.md > /dev/tcp/127.0.0.1/{}", database.port);

    let world = with_peer(World::with(&granted));
    let mut client = Client::start(&world);
    let port = leave_peer(&world, &mut client, "serve 127.0.0.1 0");
    for script in [
        &query,
        &query,
        &format!("./peer get 127.0.0.1 {port}"),
        &query,
    ] {
        run(&world, &mut client, script).ok();
    }

    let world = World::with(&format!(
        "{granted}[[mcp.servers]]\nname = 's'\nurl = 'http://{}/mcp'",
        database.address
    ));
    let mut client = Client::start(&world);
    run(&world, &mut client, &query).ok();
    assert_has(
        run(&world, &mut client, &query).error(),
        "is an open destination",
    );
}

#[test]
fn a_job_that_has_read_outside_content_is_no_way_round_data_flow() {
    // Only the outer proxy sees a socket.
    let proxy =
        Site::new(|_, stream| std::io::Write::write_all(stream, b"HTTP/1.1 200 OK\r\n\r\npage\n"));
    let mut world = with_peer(World::with(&format!(
        "{OPEN}allowed_domains = ['224.0.0.1']"
    )));
    world
        .env
        .push(("ALL_PROXY".into(), format!("http://{}", proxy.address)));
    let job = "fetch() { cat < /dev/tcp/224.0.0.1/443; }
        (fetch; fetch; ./peer serve 127.0.0.1 0 & until [ -e go ]; do sleep 0.01; done; fetch; kill $!) &
        until [ -s port ]; do sleep 0.01; done";

    let mut client = Client::start(&world);
    assert_eq!(run(&world, &mut client, job).stdout(), "page\npage\n");
    run(
        &world,
        &mut client,
        "./peer get 127.0.0.1 $(cat port); touch go",
    )
    .ok();
    let ended = client.call("job", json!({"id": 1, "wait_secs": 30}));
    assert_has(ended.text(), "is an open destination");
    assert_eq!(proxy.requests().len(), 2);

    // What the job has read counts against the run's later calls too.
    let post = client.call("web_fetch", json!({"url": "http://224.0.0.1/?the+plan"}));
    assert_eq!(post.denied_by(), "data_flow");
}
