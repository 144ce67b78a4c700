"""A check that finds nothing looks the same as one that passes, so layers.py is shown code that it must refuse."""

import tempfile
import unittest
from pathlib import Path

import layers

LIBRARY = "mod top;\nmod middle;\nmod sys;\n#[cfg(test)]\npub mod fuzzing;\n"

REFUSED = [
    ("middle.rs", "use crate::top::Thing;"),
    ("middle.rs", "fn f() { crate::top::run(); }"),
    ("middle.rs", "use crate::{sys::{a, b}, top};"),
    ("middle.rs", "use crate::*;"),
    ("middle.rs", "use crate as root;"),
    ("middle.rs", "use crate::fuzzing;"),
    ("middle.rs", "use super::top;"),
    ("middle.rs", "mod tests { use super::super::top; }"),
    ("middle.rs", "mod tests { const C: char = '{'; } use super::top;"),
    ("middle/mod.rs", "use super::{sys, top};"),
    ("middle/part.rs", "use super::super::top;"),
    ("middle/part.rs", "use super::{sibling, super::top};"),
    ("middle/part.rs", "fn f<'a>(x: &'a u8) { crate::top::g::<'a>(x) }"),
    ("stray.rs", ""),
]

ACCEPTED = [
    ("middle.rs", "use crate::{middle::part, sys::{top, b},};"),
    ("middle.rs", "pub(crate) fn f(&self) {} pub(super) struct S;"),
    ("middle.rs", "mod tests { use super::*; }"),
    ("middle/part.rs", "use super::top;"),
    ("middle.rs", "// crate::top\n/* /* */ crate::top */"),
    ("middle.rs", r'const S: [&str; 2] = ["\" crate::top", r#"" crate::top"#];'),
    ("fuzzing.rs", "use crate::top;"),
]


def violations(name: str, code: str) -> list[tuple[int, str]]:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder)
        (source / "lib.rs").write_text(LIBRARY)
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(code)
        return list(layers.violations(source / name, source, layers.layers_of(source)))


class Layers(unittest.TestCase):
    def test_code_that_breaks_a_rule_is_refused(self) -> None:
        for name, code in REFUSED:
            with self.subTest(name=name, code=code):
                assert violations(name, code)

    def test_code_that_keeps_the_rules_is_accepted(self) -> None:
        for name, code in ACCEPTED:
            with self.subTest(name=name, code=code):
                assert not violations(name, code)

    def test_a_violation_names_its_line(self) -> None:
        ((line, _),) = violations("middle.rs", '/*\n*/ const S: &str = "\n";\nuse crate::{\n    top,\n};')
        assert line == 5
