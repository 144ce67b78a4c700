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
