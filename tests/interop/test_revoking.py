"""Which names `mcp revoke` takes."""

from http_peer import call
from scratch import Scratch
from test_access import READ, Provider


def test_a_name_that_was_never_seen_is_revoked_only_as_a_user_by_choice(scratch: Scratch) -> None:
    provider = Provider()
    config = scratch.write_home("team.toml", f"extends = 'developer'\n[http.jwt]\nissuer = '{provider.issuer}'")
    owner = [scratch.binary, "--config", config, "mcp"]
    scratch.run([*owner, "clients", "add", "deploy"])
    for name in ["deplyo", "0123456789ab", "u-1"]:
        said = scratch.run(["sh", "-c", '"$@" 2>&1 || echo failed', "sh", *owner, "revoke", name])
        assert "nothing is revoked" in said
        assert "failed" in said
    scratch.run([*owner, "revoke", "--user", "u-1"])
    with provider.running(), scratch.serve_http("mcp", "serve", "--config", config) as url:
        tokens = [provider.token(url), provider.token(url, sub="u-2")]
        assert [call(url, each, "read_file", READ).status for each in tokens] == [401, 200]
    assert "is revoked" in scratch.run([*owner, "revoke", "u-2"])
