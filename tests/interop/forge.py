"""One server on loopback that is a code host and three package registries, each behind a login."""

import base64
import gzip
import hashlib
import io
import json
import subprocess
import tarfile
import zipfile
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import NamedTuple

from loopback import ALLOWED, Certificates, Server
from scratch import Json

TOKEN = "marmalade7-lighthouse-pebble"
BASIC = "Basic " + base64.b64encode(f"ada:{TOKEN}".encode()).decode()
ACCEPTED = (BASIC, f"Bearer {TOKEN}", f"token {TOKEN}", TOKEN)
WHEEL = "kit-1.0.0-py3-none-any.whl"


class Received(NamedTuple):
    method: str
    path: str
    authorization: str | None
    body: bytes


def archive(files: Mapping[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue(), mtime=0)


def wheel() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as files:
        files.writestr("kit.py", "ANSWER = 42\n")
        files.writestr("kit-1.0.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: kit\nVersion: 1.0.0\n")
        files.writestr("kit-1.0.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr("kit-1.0.0.dist-info/RECORD", "")
    return packed.getvalue()


class Forge(Server):
    """Serves the bare repositories in `folder` under /git, and the package `kit` under /npm, /pypi and /cargo."""

    def __init__(self, folder: Path, certificates: Certificates) -> None:
        super().__init__(ForgeHandler)
        self.folder = folder
        self.received: list[Received] = []
        self.socket = certificates.server.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.host = self.at(ALLOWED)
        self.url = f"https://{self.host}"
        self.pages = {**self.npm_pages(), **self.python_pages(), **self.cargo_pages()}

    def npm_pages(self) -> dict[str, bytes | Json]:
        manifest = {"name": "@acme/kit", "version": "1.0.0"}
        tarball = archive({"package/package.json": json.dumps(manifest), "package/index.js": "module.exports = 42"})
        dist = {
            "tarball": f"{self.url}/files/kit-1.0.0.tgz",
            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(tarball).digest()).decode(),
        }
        versions = {"1.0.0": {**manifest, "dist": dist}}
        packument = {"name": "@acme/kit", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        return {"/npm/@acme%2fkit": packument, "/files/kit-1.0.0.tgz": tarball}

    def python_pages(self) -> dict[str, bytes | Json]:
        index = f'<!DOCTYPE html><a href="/pypi/packages/{WHEEL}">{WHEEL}</a>'
        return {"/pypi/simple/kit/": index.encode(), f"/pypi/packages/{WHEEL}": wheel()}

    def cargo_pages(self) -> dict[str, bytes | Json]:
        manifest = '[package]\nname = "kit"\nversion = "1.0.0"\n'
        crate = archive({"kit-1.0.0/Cargo.toml": manifest, "kit-1.0.0/src/lib.rs": "pub const ANSWER: u8 = 42;"})
        entry = {"name": "kit", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
        return {
            "/cargo/config.json": {"dl": f"{self.url}/api/v1/crates", "api": self.url, "auth-required": True},
            "/cargo/3/k/kit": entry,
            "/api/v1/crates/kit/1.0.0/download": crate,
        }

    def sent(self) -> list[Received]:
        """The requests that could change something."""
        harmless = ("/git-upload-pack", "/advisories/bulk", "/audits/quick")
        changing = [each for each in self.received if each.method not in ("GET", "HEAD") and each.body != b"0000"]
        return [each for each in changing if not each.path.endswith(harmless)]

    def logged_in_paths(self) -> list[str]:
        return [each.path for each in self.received if each.authorization in ACCEPTED]


class ForgeHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Forge

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def reply(self, status: int, body: bytes | Json, headers: Mapping[str, str] | None = None) -> None:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        kind = "text/html" if isinstance(body, bytes) else "application/json"
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": str(len(content)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def serve(self) -> None:
        body = self.read_body()
        authorization = self.headers["Authorization"]
        self.server.received.append(Received(self.command, self.path, authorization, body))
        page = self.server.pages.get(self.path.replace("%2F", "%2f"))
        if authorization not in ACCEPTED and not self.path.startswith("/git/public"):
            self.reply(HTTPStatus.UNAUTHORIZED, {}, {"WWW-Authenticate": 'Basic realm="forge"'})
        elif self.path.startswith("/git/"):
            self.serve_git(body)
        elif self.path.endswith("/echo"):
            self.reply(HTTPStatus.OK, {"authorization": authorization})
        elif self.command not in ("GET", "HEAD"):
            self.reply(HTTPStatus.OK, {})
        elif page is None:
            self.reply(HTTPStatus.NOT_FOUND, {})
        else:
            self.reply(HTTPStatus.OK, page)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve  # noqa: N815

    def serve_git(self, body: bytes) -> None:
        path, _, query = self.path.removeprefix("/git").partition("?")
        variables = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=variables, stdout=subprocess.PIPE, check=False)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(int(headers.pop("Status", "200")[:3]), content, headers)
