"""The two modes of the `user` fixture really differ, or half of the jail's tests would prove nothing."""

import pytest

from scratch import Scratch


@pytest.mark.parametrize(("user", "is_privileged"), [("normal", True), ("no-namespaces", False)], indirect=["user"])
def test_only_the_normal_mode_has_user_namespaces_and_capabilities(user: Scratch, is_privileged: bool) -> None:
    user.run([*user.wrapper, "unshare", "--user", "true"], status=0 if is_privileged else 1)
    _, capabilities = user.run([*user.wrapper, "grep", "CapPrm", "/proc/self/status"]).split()

    assert bool(int(capabilities, 16)) == is_privileged
