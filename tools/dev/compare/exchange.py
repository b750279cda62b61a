"""Exchanges tensors with PyTorch and CuPy through DLPack, on a GPU.

Usage: exchange.py LIBRARY, where that is exchange.cpp as a shared library.
"""

import ctypes
import functools
import importlib
import sys
import tempfile
from typing import Any, Callable

torch: Any = importlib.import_module("torch")
cupy: Any = importlib.import_module("cupy")
safetensors: Any = importlib.import_module("safetensors.torch")

ours = ctypes.PyDLL(sys.argv[1])
ours.stream_number.restype = ours.live_bytes.restype = ctypes.c_ssize_t
for function in (ours.export_series, ours.export_loaded, ours.import_and_save):
    function.restype = ctypes.c_char_p
python = ctypes.pythonapi
python.PyCapsule_New.restype = ctypes.py_object
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
NAME = b"dltensor_versioned" if ours.is_versioned() else b"dltensor"
USED = b"used_" + NAME


def must(error: bytes | None) -> None:
    if error is not None:
        raise RuntimeError(error.decode())


class Exported:
    """A producer, as the array API has it."""

    def __init__(self, export: Callable[..., bytes | None], *arguments: object) -> None:
        self.export = functools.partial(export, *arguments)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __dlpack__(self, stream: int | None = None, **_: object) -> object:
        managed = ctypes.c_void_p()
        must(self.export(ctypes.c_ssize_t(1 if stream is None else stream), ctypes.byref(managed)))
        return python.PyCapsule_New(managed, NAME, None)


def through_ferrocu(array: Any, path: str) -> Any:
    version = {"max_version": (1, 1)} if ours.is_versioned() else {}
    capsule = ctypes.py_object(array.__dlpack__(stream=ours.stream_number(), **version))
    must(ours.import_and_save(ctypes.c_void_p(python.PyCapsule_GetPointer(capsule, NAME)),
                              path.encode()))
    python.PyCapsule_SetName(capsule, USED)
    return safetensors.load_file(path)["x"]


def check(what: str, holds: object) -> bool:
    print("ok    " if holds else "FAILED", what)
    return bool(holds)


def exports() -> list[bool]:
    series = Exported(ours.export_series, ctypes.c_size_t(300), ctypes.c_size_t(200))
    wanted = torch.arange(60000.0).view(300, 200)
    results = [check("to PyTorch", torch.from_dlpack(series).cpu().equal(wanted))]
    with torch.cuda.stream(torch.cuda.Stream()):
        results.append(check("on its side stream", torch.from_dlpack(series).cpu().equal(wanted)))
    with cupy.cuda.Stream(non_blocking=True):
        kept = cupy.from_dlpack(series)
        results.append(check("to CuPy", torch.from_numpy(kept.get()).equal(wanted)))
    results.append(check("held while it is used", ours.live_bytes() >= 240000))
    del kept
    return results + [check("and then freed", ours.live_bytes() == 0)]


def imports(path: str) -> list[bool]:
    late = torch.zeros(1000, 30, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)
        results = [check("from PyTorch, after its work",
                         through_ferrocu(late.fill_(3)[5:], path).eq(3).all())]
    del late
    results.append(check("which then frees it", torch.cuda.memory_allocated() == 0))
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.arange(12, dtype="int16").reshape(3, 4)
        results.append(check("from CuPy", through_ferrocu(array, path).tolist() == array.tolist()))
    for name in "bool uint8 int64 float16 bfloat16 float64 float8_e4m3fn float8_e5m2".split():
        tensor = torch.arange(6, device="cuda").view(2, 3).to(getattr(torch, name))
        through_ferrocu(tensor, path)
        back = torch.from_dlpack(Exported(ours.export_loaded, path.encode(), b"x"))
        results.append(check(f"{name}, through a file and back",
                             back.dtype == tensor.dtype and back.float().equal(tensor.float())))
    return results


with tempfile.TemporaryDirectory() as folder:
    sys.exit(0 if all(exports() + imports(folder + "/x.safetensors")) else 1)
