"""Compares the simulator's instructions with a GPU's.

  forms.py ptx                     Prints a kernel for each form
  forms.py record RESULTS ANSWERS  Keeps what `run_forms` printed on a GPU
  forms.py check RESULTS ANSWERS   Compares what it printed elsewhere with that
"""

import lzma
import math
import pathlib
import sys

from table import Form, all_forms
from values import rows_for, to_real, width_of


def register(kind: str) -> str:
    width = width_of(kind)
    return "pred" if width == 1 else f"b{max(width, 16)}"


def table_name(kinds: tuple[str, ...]) -> str:
    return "_".join(("rows", *kinds))


def kernel(number: int, form: Form) -> str:
    """Each thread takes one row of inputs, and stores the result's bits."""
    lines = [f".reg .{register(form.result)} r;"]
    for place, (name, kind) in enumerate(zip("abcd", form.inputs)):
        # Each is loaded at its own width: given `cvt.u32.u64`, ptxas 13.0 takes the upper half of
        # a shared atomic's f16x2 from the word that was cut off.
        source = f"[row+{8 * place}]"
        lines.append(f".reg .{register(kind)} {name};")
        lines.append(f"ld.global.b64 bits, {source}; setp.ne.b64 {name}, bits, 0;"
                     if kind == "pred" else f"ld.global.{register(kind)} {name}, {source};")
    lines.append(form.code + ";")
    lines.append("selp.b64 bits, 1, 0, r;" if form.result == "pred" else
                 f"cvt.u64.u{register(form.result)[1:]} bits, r;")
    body = "\n    ".join(lines)
    return f"""
// rows: {len(rows_for(form.inputs))}
.visible .entry form_{number}(.param .u64 results)
{{
    .reg .b64 bits, row, global, shared;
    .reg .b32 thread, index;
    .reg .pred p;
    .shared .b64 words[32];
    mov.u32 thread, %tid.x;
    mov.u32 index, %ctaid.x;
    mad.lo.u32 index, index, 32, thread;
    mov.u64 row, {table_name(form.inputs)};
    mad.wide.u32 row, index, {8 * len(form.inputs)}, row;
    ld.param.u64 global, [results];
    mad.wide.u32 global, index, 8, global;
    mov.u64 shared, words;
    mad.wide.u32 shared, thread, 8, shared;
    {body}
    st.global.b64 [global], bits;
    ret;
}}"""


def print_ptx(forms: list[Form]) -> None:
    print(".version 8.1\n.target sm_90\n.address_size 64")
    for kinds in sorted({form.inputs for form in forms}):
        values = [hex(value) for row in rows_for(kinds) for value in row]
        print(f".global .b64 {table_name(kinds)}[{len(values)}] = {{{', '.join(values)}}};")
    for number, form in enumerate(forms):
        print(kernel(number, form))


def title(form: Form) -> str:
    return f"{form.code} ({' '.join(form.inputs)})"


def agree(form: Form, ours: int, theirs: int) -> bool:
    if ours == theirs or form.relative_error + form.absolute_error == 0:
        return ours == theirs
    kind = form.result.removesuffix("x2")
    width = width_of(kind)
    pairs = [[to_real(bits >> at & 2**width - 1, kind) for bits in (ours, theirs)]
             for at in range(0, width_of(form.result), width)]
    return all(math.isnan(a) and math.isnan(b) or
               math.isclose(a, b, rel_tol=form.relative_error, abs_tol=form.absolute_error)
               for a, b in pairs)


def differences(form: Form, results: str, answers: str | None) -> list[str]:
    if answers is None:
        return ["no GPU has answered it"]
    rows = zip(rows_for(form.inputs), results.split(), answers.split(), strict=True)
    return [f"{' '.join(map(hex, row))} gives 0x{ours}, and 0x{theirs} on the GPU"
            for row, ours, theirs in rows
            if ours != theirs and not agree(form, int(ours, 16), int(theirs, 16))]


def main(arguments: list[str]) -> int:
    forms = all_forms()
    if arguments == ["ptx"]:
        print_ptx(forms)
        return 0
    if len(arguments) != 3 or arguments[0] not in ("record", "check"):
        print(__doc__, file=sys.stderr)
        return 2
    results = list(zip(forms, pathlib.Path(arguments[1]).read_text().splitlines(), strict=True))
    kept = pathlib.Path(arguments[2])
    if arguments[0] == "record":
        text = "".join(f"{title(form)}: {line}\n" for form, line in results)
        kept.write_bytes(lzma.compress(text.encode()))
        return 0
    text = lzma.decompress(kept.read_bytes()).decode()
    answers = dict(line.split(": ") for line in text.splitlines())
    wrong = 0
    for form, line in results:
        if found := differences(form, line, answers.get(title(form))):
            wrong += 1
            print(f"{title(form)}: {len(found)} differ", *found[:3], sep="\n    ")
    print(f"{len(forms) - wrong} of {len(forms)} forms agree")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
