"""Finds FERROCU_TRY where its early return would leak what was built so far.

Prints "file:line: reason" for each, and exits with 1 if there is any. It reads tokens and does not
parse, so it takes no build. docs/reference/error.md has the rule.
"""

import argparse
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Optional

MACRO = "FERROCU_TRY"
SUFFIXES = {".cpp", ".cu", ".cuh", ".h", ".hpp", ".ixx", ".md"}
CLOSERS = {")": "(", "]": "[", "}": "{"}

# A block with an expression directly in it has one of these too. An initialiser has none.
STATEMENT_MARKS = {";", "if", "for", "while", "switch"}
EXPRESSION_KEYWORDS = {"return", "co_return", "co_yield", "throw", "else", "do"}

TOKEN = re.compile(
    r"""(?P<comment> //[^\n]* | /\*.*?\*/ )
      | (?:u8|[uUL])? R" (?P<fence>[^(\s]*) \( .*? \) (?P=fence) "
      | " (?:\\.|[^"\\\n])* "
      | ' (?:\\.|[^'\\\n])* '
      | \d (?:'?\w)* | \w+ | [^\s\\]""",
    re.VERBOSE | re.DOTALL,
)
CODE_BLOCK = re.compile(r"^```cpp\n(.*?)^```", re.MULTILINE | re.DOTALL)


@dataclass
class Group:
    """A pair of brackets, and the tokens that are directly in it."""

    opener: str
    outer: Optional["Group"] = None
    # How many of the outer group's tokens come before it.
    position: int = 0
    tokens: list[str] = field(default_factory=list)

    def preceding(self) -> list[str]:
        return self.outer.tokens[: self.position] if self.outer else []

    def is_capture(self) -> bool:
        last = (self.preceding() or [";"])[-1]
        follows_value = last not in EXPRESSION_KEYWORDS and re.match(r"""[\w"')\]>]""", last)
        return self.opener == "[" and ("=" in self.tokens or not follows_value)

    def is_new_initialiser(self) -> bool:
        type_name = r"(?:[\w:* ]|< [^;]* >|\[ \])+"
        pattern = rf"\bnew (?:\( \) )?{type_name}$"
        tokens = self.preceding()
        return self.opener == "(" and "new" in tokens and bool(re.search(pattern, " ".join(tokens)))


def uses_in(code: str) -> list[tuple[int, Group]]:
    """Gives the offset of each use, and the brackets around it."""
    uses = []
    group = Group("")
    for match in TOKEN.finditer(code):
        token = match[0]
        if match["comment"]:
            continue
        if token == MACRO:
            uses.append((match.start(), group))
        if group.outer and CLOSERS.get(token) == group.opener:
            group = group.outer
        group.tokens.append(token)
        if token in CLOSERS.values():
            group = Group(token, group, len(group.tokens) - 1)
    return uses


def leaking_place(group: Group) -> Optional[str]:
    """Looks outwards as far as the nearest block, since a lambda's body returns only from that."""
    while group.outer:
        if group.opener == "{":
            return None if STATEMENT_MARKS.intersection(group.tokens) else "a braced initialiser"
        if group.is_capture():
            return "a lambda's capture"
        if group.is_new_initialiser():
            return "a new expression"
        group = group.outer
    return None


def findings(path: Path) -> Iterator[str]:
    text = path.read_text(encoding="utf-8")
    spans = [(0, len(text))]
    if path.suffix == ".md":
        spans = [block.span(1) for block in CODE_BLOCK.finditer(text)]
    for start, end in spans:
        for offset, group in uses_in(text[start:end]):
            if place := leaking_place(group):
                line = text.count("\n", 0, start + offset) + 1
                yield f"{path}:{line}: {MACRO} inside {place} can leak: name the value first"


def sources(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if file.suffix in SUFFIXES)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+", help="files, or folders of sources")
    files = [file for path in parser.parse_args().paths for file in sources(path)]
    found = [finding for file in files for finding in findings(file)]
    print(*found, f"{len(found)} misplaced in {len(files)} files", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
