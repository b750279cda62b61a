#!/usr/bin/env python3
"""Races ferrocu against PyTorch, CuPy and safetensors, whichever are installed, on GPU 0."""

import argparse
import ctypes
import importlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

SIZE = 1 << 30


@dataclass
class Side:
    """One library's way to do each job. Each returns when its work has landed."""

    name: str
    upload: Callable[[Any], object]
    download: Callable[[Any], object] | None = None
    pin: Callable[[], object] | None = None
    # Empties its cache of pinned memory, so that each pinning is a real one.
    unpin: Callable[[], object] = lambda: None


def ferrocu_side(c: ctypes.CDLL) -> Side:
    context, stream, device, pinned = (ctypes.c_void_p() for _ in range(4))
    size = ctypes.c_size_t(SIZE)
    c.ferrocu_context_primary(0, ctypes.byref(context))
    c.ferrocu_stream_create(context, 0, ctypes.byref(stream))
    c.ferrocu_allocate(stream, size, ctypes.byref(device))

    def copy(source: object, target: object) -> None:
        c.ferrocu_copy(stream, source, target, size)
        c.ferrocu_stream_synchronize(stream)

    def unpin() -> None:
        c.ferrocu_free(stream, pinned)
        c.ferrocu_context_synchronize(context)
        pinned.value = None

    return Side(
        "ferrocu",
        lambda host: copy(ctypes.c_void_p(host.ctypes.data), device),
        lambda host: copy(device, ctypes.c_void_p(host.ctypes.data)),
        lambda: c.ferrocu_allocate_pinned(context, size, ctypes.byref(pinned)),
        unpin,
    )


def torch_sides(torch: ModuleType) -> list[Side]:
    device = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
    return [
        Side(
            "PyTorch",
            lambda host: device.copy_(torch.from_numpy(host)),
            lambda host: torch.from_numpy(host).copy_(device),
            lambda: torch.empty(SIZE, dtype=torch.uint8, pin_memory=True),
            torch._C._host_emptyCache,
        ),
        Side(
            "PyTorch, pin_memory",
            lambda host: device.copy_(torch.from_numpy(host).pin_memory()),
        ),
    ]


def cupy_side(cupy: ModuleType) -> Side:
    device = cupy.empty(SIZE, dtype="uint8")
    return Side(
        "CuPy",
        lambda host: (device.set(host), cupy.cuda.Device().synchronize()),
        lambda host: device.get(out=host),
        lambda: cupy.cuda.alloc_pinned_memory(SIZE),
        cupy.get_default_pinned_memory_pool().free_all_blocks,
    )


def race(
    work: str, sides: list[Side], run: Callable[[Side], float], repeats: int, size: int = SIZE
) -> None:
    """Runs the sides in shuffled turns, the first of which only warms up."""
    times: dict[str, list[float]] = {side.name: [] for side in sides}
    for _ in range(repeats + 1):
        for side in random.sample(sides, len(sides)):
            time.sleep(0.002)
            times[side.name].append(run(side))
    ours = statistics.median(times["ferrocu"][1:])
    for name, (_, *runs) in times.items():
        median = statistics.median(runs)
        print(
            f"{work:<24}{name:<21}{median * 1e3:>7.1f} ms{size / median / 1e9:>7.1f} GB/s"
            f"  range {(max(runs) - min(runs)) / median:>4.0%}{median / ours:>7.2f}x",
            flush=True,
        )


def timed(action: Callable[..., object] | None, *arguments: object) -> float:
    assert action is not None
    start = time.perf_counter()
    kept = action(*arguments)
    seconds = time.perf_counter() - start
    del kept
    return seconds


def race_host_memory(sides: list[Side], numpy: ModuleType) -> None:
    sent = numpy.arange(SIZE // 8, dtype="uint64").view("uint8")
    back = numpy.empty_like(sent)

    def download(side: Side) -> float:
        back[::4099] = 255
        seconds = timed(side.download, back)
        if not numpy.array_equal(back[::4099], sent[::4099]):
            sys.exit(f"{side.name} gave back the wrong bytes")
        return seconds

    def pin(side: Side) -> float:
        side.unpin()
        return timed(side.pin)

    race("upload 1 GiB pageable", sides, lambda side: timed(side.upload, sent), 5)
    race("download 1 GiB pageable", [s for s in sides if s.download], download, 5)
    race("allocate 1 GiB pinned", [s for s in sides if s.pin], pin, 3)


def save_model(torch: ModuleType, safetensors: ModuleType, path: Path) -> tuple[int, Any]:
    """Saves the model of `ferrocu bench file`. Gives its bytes, and the tensor that is checked."""
    kib = [1 << 20] + [8, 8192, 2048, 2048, 8192, 8, 24576, 24576, 24576] * 33 + [8, 32768]
    tensors = {
        f"weight.{i:03}": torch.rand(size // 8, 4096, dtype=torch.bfloat16, device="cuda").cpu()
        for i, size in enumerate(kib)
    }
    safetensors.save_file(tensors, path)
    os.sync()
    return sum(kib) << 10, tensors["weight.299"]


def race_model(c: ctypes.CDLL, torch: ModuleType, safetensors: ModuleType, path: Path) -> None:
    """Each run opens the cached file, and gets its memory from the driver."""
    size, last = save_model(torch, safetensors, path)
    context, file, allocation = (ctypes.c_void_p() for _ in range(3))
    pointers = (ctypes.c_void_p * 300)()
    c.ferrocu_context_primary(0, ctypes.byref(context))

    def ours(_: object) -> None:
        c.ferrocu_tensor_file_open(bytes(path), ctypes.byref(file))
        count = ctypes.c_size_t(len(pointers))
        c.ferrocu_tensor_file_load(None, file, None, count, pointers, ctypes.byref(allocation))
        c.ferrocu_tensor_file_close(file)
        c.ferrocu_stream_synchronize(None)

    def theirs(_: object) -> object:
        return safetensors.load_file(path, device="cuda"), torch.cuda.synchronize()

    def load(side: Side) -> float:
        c.ferrocu_free(None, allocation)
        allocation.value = None
        c.ferrocu_context_synchronize(context)
        c.ferrocu_pool_trim(context)
        torch.cuda.empty_cache()
        seconds = timed(side.upload, None)
        if side.upload is ours:
            back = torch.zeros_like(last)
            ends = ctypes.c_void_p(pointers[-1]), ctypes.c_void_p(back.data_ptr())
            c.ferrocu_copy(None, *ends, ctypes.c_size_t(back.nbytes))
            if not torch.equal(back, last):
                sys.exit("ferrocu loaded the wrong values")
        return seconds

    race("load 300 tensors", [Side("ferrocu", ours), Side("safetensors", theirs)], load, 5, size)


def build_torch_peer(torch: ModuleType, output: Path) -> None:
    home = Path(torch.__path__[0])
    finder = Path(__file__).parents[2] / "packaging" / "find-toolkit"
    toolkit = subprocess.check_output(["sh", finder], text=True).strip()
    source = Path(__file__).with_name("torch_peer.cu")
    compiler = os.environ.get("CXX", "c++")
    subprocess.run(
        [compiler, "-std=c++17", "-O2", "-shared", "-fPIC", "-o", str(output)]
        + [f"-I{home}/include", f"-I{toolkit}/include", "-xc++", str(source)]
        + [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lc10_cuda", "-lc10"],
        check=True,
    )


def installed(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"skipped: {name} is not installed")
        return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a build folder or a bundle")
    parser.add_argument("--only", default="", help="passed on to `ferrocu bench memory`")
    options = parser.parse_args()
    folder: Path = options.folder.resolve()
    command = folder / "tools/cli/ferrocu"
    if not command.is_file():
        parser.error(f"{command} is missing: run ./x bundle")
    if subprocess.run([command, "info"], check=False).returncode != 0:
        return 1

    numpy, torch, cupy = installed("numpy"), installed("torch"), installed("cupy")
    if numpy is None or (torch is None and cupy is None):
        sys.exit("there is nothing to compare with: install PyTorch or CuPy")
    library = ctypes.CDLL(str(folder / "capi/libferrocu.so"))
    library.ferrocu_set_error_handler(library.ferrocu_print_error_and_exit, None)
    sides = [ferrocu_side(library)]
    sides += torch_sides(torch) if torch else []
    sides += [cupy_side(cupy)] if cupy else []
    race_host_memory(sides, numpy)
    if torch is None:
        return 0
    subprocess.run([sys.executable, Path(__file__).with_name("boost.py"), folder], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        if safetensors := installed("safetensors.torch"):
            race_model(library, torch, safetensors, Path(scratch) / "model.safetensors")
        peer = Path(scratch) / "torch_peer.so"
        build_torch_peer(torch, peer)
        bench = [str(command), "bench", "memory", "--only", options.only]
        return subprocess.run([*bench, "--peer", str(peer)], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
