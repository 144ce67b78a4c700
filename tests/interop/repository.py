"""A user's git identity, and a repository with one commit."""

from scratch import Scratch

ADA = "Ada Lovelace <ada@example.com>"
IDENTITY = "[user]\nname = Ada Lovelace\nemail = ada@example.com\n"


def start_repository(user: Scratch) -> None:
    """Commits all that the workdir holds, on `main`."""
    user.write_home(".gitconfig", IDENTITY)
    user.git("init", "-q", "-b", "main")
    commit_all(user, "Start")


def commit_all(user: Scratch, subject: str) -> None:
    user.git("add", "-A")
    user.git("commit", "-qm", subject)


def last_commit(user: Scratch) -> tuple[str, str, str]:
    """Its subject, author and committer."""
    subject, author, committer = user.git("log", "-1", "--format=%s%n%an <%ae>%n%cn <%ce>").splitlines()
    return subject, author, committer


def state_of(user: Scratch) -> dict[str, object]:
    """All that a failed switch must leave as it was."""
    paths = [path.relative_to(user.workdir) for path in user.workdir.rglob("*")]
    tree = {str(path): user.workdir / path for path in paths if path.parts[0] != ".git"}
    return {
        "head": user.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD"),
        "index": user.git("ls-files", "--stage", "-v"),
        "tree": {name: path.is_dir() or (path.read_bytes(), path.stat().st_mode) for name, path in tree.items()},
        "top of .git": sorted(path.name for path in (user.workdir / ".git").iterdir()),
        "locks": [path for path in paths if path.suffix == ".lock"],
    }
