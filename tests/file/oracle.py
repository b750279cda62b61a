"""The Python side of oracle_test.cpp, which runs it as `write FOLDER` and as `check FOLDER`."""

import importlib
import json
import pickle
import sys
from pathlib import Path
from typing import Any

# By name, so that the type checker needs neither.
numpy = importlib.import_module("numpy")
safetensors = importlib.import_module("safetensors")
with_numpy = importlib.import_module("safetensors.numpy")

CODES = "b1 u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 c8 c16".split()
METADATA = {"format": "np", 'quote " and \\': "line\nbreak", "\u65e5\u672c": "\U0001f600", "": ""}


def array_of(code: str, shape: tuple[int, ...]) -> Any:
    random = numpy.random.default_rng(1)
    values = random.integers(0, 2 if code == "b1" else 120, shape) * (1 + 2j if "c" in code else 1)
    return numpy.asarray(values).astype(code)


def note_values(folder: Path, name: str, arrays: dict[str, Any]) -> None:
    (folder / "values" / name).mkdir(parents=True)
    for key, array in arrays.items():
        plain = array.astype(array.dtype.newbyteorder("<")).tobytes(order="C")
        (folder / "values" / name / key).write_bytes(str(list(array.shape)).encode() + plain)
    print(name)


def write_npy(folder: Path) -> None:
    arrays = [array_of("f4", shape) for shape in [(), (0,), (3, 0, 2), (1,) * 32, (700, 900)]]
    for code in CODES:
        array = array_of(code, (5, 3, 4))
        swapped = array.astype(">" + code)
        arrays += [array, swapped, numpy.asfortranarray(array), swapped.T]
    for i, array in enumerate(arrays):
        with open(folder / "theirs" / f"{i}.npy", "wb") as file:
            numpy.lib.format.write_array(file, array, version=(i % 3 + 1, 0))
        note_values(folder, f"{i}.npy", {"array": array})


def write_safetensors(folder: Path) -> None:
    # Older releases of the library have no complex numbers.
    arrays = {code: array_of(code, (7, 3)) for code in CODES if "c" not in code}
    arrays |= {"scalar": array_of("f8", ()), "none": array_of("i2", (0, 4))}
    arrays |= {'caf\u00e9 "\t': array_of("u1", (5,)), "large": array_of("f4", (900, 700))}
    with_numpy.save_file(arrays, folder / "theirs/all.safetensors", METADATA)
    note_values(folder, "all.safetensors", arrays)

    (folder / "theirs/sharded").mkdir()
    shards = {key: f"part-{i % 3}.safetensors" for i, key in enumerate(arrays)}
    for shard in set(shards.values()):
        part = {key: arrays[key] for key in arrays if shards[key] == shard}
        with_numpy.save_file(part, folder / "theirs/sharded" / shard, METADATA)
    index = json.dumps({"weight_map": shards}, indent=2)
    (folder / "theirs/sharded/model.safetensors.index.json").write_text(index)
    note_values(folder, "sharded", arrays)


def write_refused(folder: Path) -> None:
    (folder / "pickle").write_bytes(pickle.dumps({"weight": [1.0, 2.0]}))
    with open(folder / "npz", "wb") as file:
        numpy.savez(file, weight=numpy.ones(3))
    for name, dtype in [("objects", "O"), ("structures", "f4,i4")]:
        with open(folder / name, "wb") as file:
            numpy.save(file, numpy.zeros(2, dtype))


def expect_equal(name: str, ours: Any, theirs: Any) -> None:
    if ours.dtype != theirs.dtype.newbyteorder("<") or not numpy.array_equal(ours, theirs):
        sys.exit(f"{name} differs")


def check(folder: Path) -> None:
    wanted = with_numpy.load_file(folder / "theirs/all.safetensors")
    paths = list((folder / "ours").iterdir())
    for path in paths:
        if path.suffix == ".npy":
            expect_equal(path.name, numpy.load(path), numpy.load(folder / "theirs" / path.name))
            continue
        with safetensors.safe_open(path, "np") as file:
            if file.metadata() != METADATA or set(file.keys()) != set(wanted):
                sys.exit(f"the metadata or the names of {path.name} differ")
            for key, array in wanted.items():
                expect_equal(f"{key} in {path.name}", file.get_tensor(key), array)
    print(len(paths), "are equal")


def main(verb: str, folder: Path) -> None:
    if verb == "check":
        return check(folder)
    (folder / "theirs").mkdir()
    (folder / "refused").mkdir()
    write_npy(folder)
    write_safetensors(folder)
    write_refused(folder / "refused")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
