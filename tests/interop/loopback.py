"""Servers on loopback that stand in for the web, and the names and certificates by which a user knows them."""

import select
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from scratch import Scratch

# All of these but the last resolve to loopback. Only an outer proxy knows that one.
ALLOWED, OTHER, UNLISTED, BEYOND_PROXY = "allowed.test", "other.test", "unlisted.test", "beyond.test"


class Request(NamedTuple):
    host: str
    path: str
    authorization: str | None


@dataclass(frozen=True)
class Certificates:
    """A private CA, and what a server presents to be trusted under it."""

    authority: Path
    server: ssl.SSLContext

    @classmethod
    def issue(cls, user: Scratch, folder: Path) -> "Certificates":
        def make(name: str, *options: str | Path) -> tuple[Path, Path]:
            certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
            request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
            user.run([*request, "-subj", f"/CN={name}", "-out", certificate, "-keyout", key, *options])
            return certificate, key

        authority, authority_key = make("authority", "-addext", "keyUsage=critical,keyCertSign")
        names = ",".join(f"DNS:{name}" for name in (ALLOWED, OTHER, UNLISTED, BEYOND_PROXY))
        extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*make("server", "-CA", authority, "-CAkey", authority_key, *extensions))
        return cls(authority, context)


class Server(ThreadingHTTPServer):
    def __init__(self, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.requests: list[Request] = []

    def at(self, name: str = "127.0.0.1") -> str:
        return f"{name}:{self.server_port}"

    @contextmanager
    def running(self) -> Iterator[None]:
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            self.shutdown()
            self.server_close()


class Site(Server):
    """Serves a folder. `/echo` answers with the request's Authorization, in a header and in the body."""

    def __init__(self, folder: Path, certificates: Certificates | None = None) -> None:
        super().__init__(SiteHandler)
        self.folder, self.scheme = folder, "https" if certificates else "http"
        if certificates:
            self.socket = certificates.server.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def url(self, name: str = "127.0.0.1") -> str:
        return f"{self.scheme}://{self.at(name)}"


class SiteHandler(SimpleHTTPRequestHandler):
    def __init__(self, request: socket.socket, peer: tuple[str, int], site: Site) -> None:
        super().__init__(request, peer, site, directory=str(site.folder))

    def do_GET(self) -> None:
        authorization = self.headers["Authorization"]
        self.server.requests.append(Request(self.headers["Host"], self.path, authorization))
        if self.path != "/echo":
            super().do_GET()
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("X-Echo", authorization)
        self.send_header("Content-Length", str(len(authorization)))
        self.end_headers()
        self.wfile.write(authorization.encode())


class OuterProxy(Server):
    """A company's proxy, at which every tunnel leads to one site."""

    def __init__(self, site: Site) -> None:
        super().__init__(TunnelHandler)
        self.site = site


class TunnelHandler(BaseHTTPRequestHandler):
    def do_CONNECT(self) -> None:
        self.server.requests.append(Request(self.path, "", self.headers["Proxy-Authorization"]))
        with socket.create_connection(self.server.site.server_address) as far:
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            other_end = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other_end), [], [])[0][0]).recv(65536):
                other_end[ready].sendall(data)


def knowing_the_names(user: Scratch) -> Scratch:
    """The same user, whose ravenclaws sees an /etc/hosts of its own."""
    hosts = user.write_home("hosts", f"127.0.0.1 localhost {ALLOWED} {OTHER} {UNLISTED}\n")
    mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
    return replace(user, wrapper=[*mount, *user.wrapper])


def connections(user: Scratch) -> set[tuple[str, bool]]:
    """Where each logged connection went, and whether it was allowed."""
    return {(record["to"], record["allowed"]) for record in user.verified_records("connection")}
