"""Turns module units into plain C++, for compilers that cannot build modules.

`header` joins the interface units of one module. `source` joins implementation units, which then
share one parse of the standard headers. docs/architecture.md has the rules that units keep to.
"""

import argparse
import os
import re
from pathlib import Path
from typing import Iterator

IMPORT = re.compile(r"(export )?import (?P<name>[\w.]*)(:\w+)?;")
LINKAGE = 'extern "C++" {'
LINKAGE_END = '} // extern "C++"'

HEADER = """\
// The module {name} as a header, generated from its interface.
#pragma once

#include <ferrocu/try.hpp>

#if __cplusplus < 202002L
#error "ferrocu needs C++20: compile with -std=c++20"
#elif defined(FERROCU_IMPORT)
import {name};
#else
#define FERROCU_DETAIL_HEADERS

{includes}

{body}

#endif
"""


def include(module: str) -> str:
    return f"#include <ferrocu/{module.replace('ferrocu.', '', 1)}.hpp>"


def unfold(unit: Path) -> Iterator[str]:
    """Gives one line for each of the unit's, so that line numbers hold."""
    has_linkage = is_reexport = False
    for line in unit.read_text(encoding="utf-8").splitlines():
        has_linkage = line == LINKAGE or (has_linkage and line != LINKAGE_END)
        if imported := IMPORT.match(line):
            # A partition is earlier in the same header.
            yield include(imported["name"]) if imported["name"] else ""
        elif is_reexport or line == "module;" or line.startswith("export module "):
            is_reexport = is_reexport and not line.startswith("}")
            yield ""
        elif line.startswith("export ") and not has_linkage:
            # It passes on names that the included headers declare anyway.
            is_reexport = line.endswith("{")
            yield ""
        else:
            yield re.sub("^export ", "", line)


def header(name: str, units: list[Path]) -> str:
    includes = {include("try"): None}
    body = []
    for unit in units:
        depth = 0
        for line in unfold(unit):
            depth += line.startswith("#if") - line.startswith("#endif")
            if line.startswith("#include") and depth == 0:
                includes[line] = None
            else:
                body.append(line)
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(body)).strip()
    return HEADER.format(name=name, includes="\n".join(list(includes)[1:]), body=text)


def source(root: Path, units: list[Path]) -> str:
    lines = []
    for unit in units:
        # Relative, so that the output is the same wherever it is built.
        lines.append(f'#line 1 "{os.path.relpath(unit, root)}"')
        lines.extend(unfold(unit))
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument("--header", metavar="MODULE")
    kind.add_argument("--source", metavar="PROJECT_ROOT", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("units", type=Path, nargs="+")
    given = parser.parse_args()
    text = header(given.header, given.units) if given.header else source(given.source, given.units)
    given.output.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
