"""Ordinary work for PyTorch, CuPy and JAX, which knows nothing of ferrocu.

It reads the name of a job from each line of its input, and answers with the seconds that the job
took and a checksum of its values.
"""

import functools
import importlib
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

numpy: Any = importlib.import_module("numpy")
torch: Any = importlib.import_module("torch")

GIB = 1 << 30
Outcome = tuple[float, object]
scratch = tempfile.TemporaryDirectory()


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = action()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def checksum(*tensors: Any) -> int:
    """Of every word and its position. It is worked out where the tensor is."""
    sums = []
    for tensor in tensors:
        words = tensor.detach().contiguous().view(-1).view(torch.int32).view(-1, 1024)
        sums += [words.sum(axis, dtype=torch.int32).cpu().numpy() for axis in (0, 1)]
    return zlib.crc32(numpy.concatenate(sums).tobytes())


def noise(*shape: int) -> Any:
    generator = torch.Generator("cuda").manual_seed(sum(shape))
    return torch.rand(shape, device="cuda", generator=generator).cpu()


@functools.cache
def gigabyte(is_pinned: bool = False) -> Any:
    return gigabyte().pin_memory() if is_pinned else noise(GIB // 4)


def upload(is_pinned: bool = False) -> Outcome:
    seconds, there = timed(gigabyte(is_pinned).cuda)
    return seconds, checksum(there)


@functools.cache
def layers() -> Any:
    torch.manual_seed(1)
    return torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(48)))


def move_model(start: str, end: str) -> Outcome:
    model = layers().to(start)
    seconds, _ = timed(lambda: model.to(end))
    return seconds, checksum(*model.parameters())


@functools.cache
def checkpoint() -> Path:
    path = Path(scratch.name) / "model.pt"
    torch.save(layers().state_dict(), path)
    return path


def load_state() -> Outcome:
    path, model = checkpoint(), layers().to("cuda")
    for parameter in model.parameters():
        parameter.data.zero_()
    state = torch.load(path, mmap=True, map_location="cpu")
    seconds, _ = timed(lambda: model.load_state_dict(state))
    return seconds, checksum(*model.parameters())


@functools.cache
def classifier() -> tuple[Any, Any]:
    """A light network, so that the copies are most of the work, and 32 batches for it."""
    nn = torch.nn
    torch.manual_seed(2)
    network = nn.Sequential(
        nn.Conv2d(3, 64, 16, 16), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 14 * 14, 1024)
    )
    return network.cuda(), noise(32, 128, 3, 224, 224)


@functools.cache
def pinned_batches() -> Any:
    return classifier()[1].pin_memory()


def infer(batches: Any) -> Outcome:
    network = classifier()[0]
    with torch.no_grad():
        seconds, scores = timed(lambda: [network(batch.cuda()) for batch in batches])
    return seconds, checksum(*scores)


def tiny_copies() -> Outcome:
    values = list(noise(10_000, 64))
    seconds, back = timed(lambda: [each.cuda().cpu() for each in values])
    return seconds, checksum(torch.stack(back))


def load_with_workers() -> Outcome:
    samples = torch.utils.data.TensorDataset(noise(256, 256, 1024))
    loader = torch.utils.data.DataLoader(
        samples, batch_size=16, num_workers=2, multiprocessing_context="fork"
    )
    seconds, batches = timed(lambda: [batch.cuda() for (batch,) in loader])
    return seconds, checksum(*batches)


def replay_graph() -> Outcome:
    inputs = noise(8, 4096, 1024)
    static = torch.zeros_like(inputs[0], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = static * 3 + 1

    def replay(values: Any) -> Any:
        static.copy_(values, non_blocking=True)
        graph.replay()
        return output.cpu()

    seconds, outputs = timed(lambda: [replay(each) for each in inputs])
    return seconds, checksum(*outputs)


def load_safetensors() -> Outcome:
    library = importlib.import_module("safetensors.torch")
    path = Path(scratch.name) / "model.safetensors"
    if not path.exists():
        library.save_file({f"{i}": each for i, each in enumerate(gigabyte().view(16, -1))}, path)
    seconds, tensors = timed(lambda: library.load_file(path, device="cuda"))
    return seconds, checksum(*tensors.values())


def with_cupy(step: str) -> Outcome:
    cupy = importlib.import_module("cupy")
    host = gigabyte().numpy()
    there, back = cupy.empty_like(host), numpy.ones_like(host)
    times = {"set": timed(lambda: there.set(host))[0]}
    if step == "asarray":
        times[step], there = timed(lambda: cupy.asarray(host))
    times["get"] = timed(lambda: there.get(out=back))[0]
    return times[step], checksum(torch.from_numpy(back))


def with_jax(is_upload: bool) -> Outcome:
    jax = importlib.import_module("jax")
    host = gigabyte().numpy()
    up, there = timed(lambda: jax.device_put(host).block_until_ready())
    down, back = timed(lambda: jax.device_get(there))
    return up if is_upload else down, zlib.crc32(back.data)


JOBS: dict[str, Callable[[], Outcome]] = {
    "tensor.cuda(), 1 GiB": upload,
    "the same from pinned memory": lambda: upload(True),
    "model.to('cuda')": lambda: move_model("cpu", "cuda"),
    "model.to('cpu')": lambda: move_model("cuda", "cpu"),
    "load_state_dict, mapped": load_state,
    "inference": lambda: infer(classifier()[1]),
    "inference from pinned memory": lambda: infer(pinned_batches()),
    "20,000 tiny copies": tiny_copies,
    "DataLoader, forked workers": load_with_workers,
    "captured graph": replay_graph,
    "safetensors load_file": load_safetensors,
    "CuPy set": lambda: with_cupy("set"),
    "CuPy get": lambda: with_cupy("get"),
    "CuPy asarray": lambda: with_cupy("asarray"),
    "JAX device_put": lambda: with_jax(True),
    "JAX device_get": lambda: with_jax(False),
}

if __name__ == "__main__":
    print(*JOBS, sep="\t", flush=True)
    for line in sys.stdin:
        try:
            print(*JOBS[line.strip()](), flush=True)
        except ModuleNotFoundError as missing:
            print("skipped", missing.name, flush=True)
