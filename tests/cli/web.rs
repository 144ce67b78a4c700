//! `web_fetch` and `web_search`, against loopback servers. Other addresses get a decision and no socket.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::world::{Answer, World, assert_has};

pub struct Site {
    pub address: String,
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// `answer` gets each request's head.
    pub fn new(
        answer: impl Fn(&str, &mut TcpStream) -> std::io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<String> = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                seen.lock().unwrap().push(head.join("\n"));
                let _ = answer(&head.join("\n"), &mut stream);
            }
        });
        Self {
            address: address.to_string(),
            port: address.port(),
            requests,
        }
    }

    pub fn serving(headers: &str, body: impl Into<Vec<u8>>) -> Self {
        let reply = [
            format!("HTTP/1.1 {headers}\r\nConnection: close\r\n\r\n").into_bytes(),
            body.into(),
        ]
        .concat();
        Self::new(move |_, stream| stream.write_all(&reply))
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn allowing(hosts: &[&str]) -> World {
    World::with(&format!(
        "[security]\nallowed_domains = {hosts:?}\n[limits]\noutput_kb = 64"
    ))
}

fn fetch(site: &Site) -> Answer {
    allowing(&[&site.address]).call(
        "web_fetch",
        json!({"url": format!("http://{}/", site.address)}),
    )
}

#[test]
fn html_becomes_markdown_in_its_own_charset() {
    let page = b"<h1>Caf\xe9</h1><script>alert(1)</script><p>See <a href='/x'>this</a>.";
    assert_eq!(
        fetch(&Site::serving(
            "200 OK\r\nContent-Type: text/html; charset=ISO-8859-1",
            page
        ))
        .ok(),
        "# Café\n\nSee [this](/x)."
    );
    assert_eq!(
        fetch(&Site::serving(
            "200 OK\r\nContent-Type: text/html",
            b"<meta charset='shift_jis'>\x93\xfa\x96\x7b"
        ))
        .ok(),
        "日本"
    );
    assert_has(
        fetch(&Site::serving("404 Not Found", "gone")).error(),
        "HTTP 404",
    );
    assert_has(
        fetch(&Site::serving(
            "200 OK\r\nContent-Type: image/png",
            b"\x89PNG\0",
        ))
        .ok(),
        "binary (image/png)",
    );
    assert_eq!(
        fetch(&Site::serving(
            "200 OK\r\nContent-Type: text/html",
            "<span>".repeat(20_000) + "deep"
        ))
        .ok(),
        "deep"
    );
}

#[test]
fn every_hop_is_checked_and_credentials_do_not_follow() {
    let second = Site::serving("200 OK", "arrived");
    let first = Site::serving(
        &format!("302 Found\r\nLocation: http://{}/", second.address),
        "",
    );
    assert_eq!(fetch(&first).denied_by(), "allowed_domains");
    assert!(second.requests().is_empty());
    let world = allowing(&[&first.address, &second.address]);
    assert_eq!(
        world
            .call(
                "web_fetch",
                json!({"url": format!("http://user:hunter2@{}/", first.address)})
            )
            .ok(),
        "arrived"
    );
    assert_has(&first.requests()[1], "authorization: Basic");
    assert!(
        !second.requests()[0].contains("authorization")
            && !world.read("../state/audit.jsonl").contains("hunter2")
    );
    assert_eq!(
        world
            .records("connection")
            .iter()
            .map(|record| record["to"].clone())
            .collect::<Vec<_>>(),
        [json!(first.address), json!(second.address)]
    );
    assert_has(
        fetch(&Site::serving("302 Found\r\nLocation: /again", "")).error(),
        "more than 10 redirects",
    );
    assert_has(
        fetch(&Site::serving(
            "302 Found\r\nLocation: file:///etc/passwd",
            "",
        ))
        .error(),
        "only http and https",
    );
}

#[test]
fn a_name_that_resolves_to_a_private_address_needs_that_address_listed() {
    // The resolver answers for this name by itself, on every machine.
    let site = Site::serving("200 OK", "local");
    let url = json!({"url": format!("http://localhost:{}/", site.port)});
    assert_eq!(
        allowing(&[&format!("*:{}", site.port)])
            .call("web_fetch", url.clone())
            .denied_by(),
        "allowed_domains"
    );
    assert!(site.requests().is_empty());
    assert_eq!(
        allowing(&[&format!("localhost:{}", site.port)])
            .call("web_fetch", url)
            .ok(),
        "local"
    );
}

#[test]
fn hosts_are_decided_once_parsed_and_normalised() {
    let cases = [
        ("allowed.test", "https://ALLOWED.test./x", "allow"),
        ("Allowed.Test.", "http://other.test@allowed.test/", "allow"),
        ("allowed.test", "https://allowed.test@other.test/", "deny"),
        ("allowed.test", "https://other.test\\@allowed.test/", "deny"),
        ("allowed.test", "https://allowed.test.other.test/", "deny"),
        ("allowed.test", "https://allowed.test:8443/", "deny"),
        ("allowed.test", "ftp://allowed.test/", "deny"),
        ("*.allowed.test", "https://a.b.allowed.test/", "allow"),
        ("*.allowed.test", "https://notallowed.test/", "deny"),
        ("bücher.test", "https://xn--bcher-kva.test/", "allow"),
        ("*", "https://anything.test/", "allow"),
        ("*", "https://*.test/", "deny"),
        ("*", "http://localhost../", "deny"),
        ("*", "http://2130706433/", "deny"),
        ("*", "http://0x7f.1/", "deny"),
        ("*", "http://[::ffff:10.0.0.1]/", "deny"),
        ("*", "http://169.254.169.254/", "deny"),
        ("*", "http://LOCALHOST./", "deny"),
        ("127.0.0.1:5432", "http://[::ffff:7f00:1]:5432/", "allow"),
        ("127.0.0.1:5432", "http://127.0.0.2:5432/", "deny"),
    ];
    for (entry, url, expected) in cases {
        assert_eq!(
            allowing(&[entry]).explain([json!({"tool": "web_fetch", "arguments": {"url": url}})])
                [0]["effect"],
            expected,
            "{entry} {url}"
        );
    }
}

#[test]
fn an_endless_or_highly_compressed_body_is_cut() {
    let endless = |compress: bool| {
        Site::new(move |_, stream| {
            write!(
                stream,
                "HTTP/1.1 200 OK\r\n{}\r\n",
                if compress {
                    "Content-Encoding: gzip\r\n"
                } else {
                    ""
                }
            )?;
            let mut body: Box<dyn Write> = if compress {
                Box::new(flate2::write::GzEncoder::new(
                    stream,
                    flate2::Compression::fast(),
                ))
            } else {
                Box::new(stream)
            };
            loop {
                body.write_all(&[b'a'; 1 << 20])
                    .and_then(|()| body.flush())?;
            }
        })
    };
    for site in [endless(false), endless(true)] {
        let answer = fetch(&site);
        assert_has(answer.ok(), "aaa\n[... cut after 65536 bytes");
    }
}

#[test]
fn both_search_engines_give_titles_urls_and_summaries() {
    let searxng =
        json!({"results": [{"title": "One", "url": "https://one.test/", "content": "The first"}, {"title": "Two"}]})
            .to_string();
    let duckduckgo = "<div class='result result--ad'><a class=result__a href=//ad.test>Buy</a></div><div class=result>\
        <a class=result__a href='//duckduckgo.com/l/?uddg=https%3A%2F%2Fone.test%2F&rut=1'>One</a><a class=result__snippet>The <b>first</b></a></div>";
    for (engine, body, asked) in [
        (
            "searxng",
            &searxng[..],
            "GET /search?q=a+%26+b&format=json ",
        ),
        ("duckduckgo", duckduckgo, "GET /?q=a+%26+b "),
    ] {
        let site = Site::serving("200 OK", body);
        let world = World::with(&format!(
            "[web_search]\nengine = '{engine}'\nendpoint = 'http://{}'",
            site.address
        ));
        assert_eq!(
            world
                .call("web_search", json!({"query": "a & b", "max_results": 1}))
                .ok(),
            "1. One\n   https://one.test/\n   The first\n"
        );
        assert_has(&site.requests()[0], asked);
        // The endpoint is granted to the search alone.
        assert_eq!(
            world.explain([json!({"tool": "web_fetch", "arguments": {"url": format!("http://{}", site.address)}})])[0]
                ["effect"],
            "deny"
        );
    }
    let search = || [json!({"tool": "web_search", "arguments": {"query": "x"}})];
    assert_eq!(
        allowing(&["docs.rs"]).explain(search())[0]["effect"],
        "deny"
    );
    assert_eq!(
        allowing(&["*.duckduckgo.com"]).explain(search())[0]["effect"],
        "allow"
    );
}
