#!/usr/bin/env python3
"""Runs unmodified PyTorch, CuPy and JAX with and without `ferrocu boost`, and compares them."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent


class Worker:
    def __init__(self, prefix: list[str]) -> None:
        self.process = subprocess.Popen(
            [*prefix, sys.executable, str(HERE / "boost_jobs.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # Two of them share the GPU.
            env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        )

    def read(self) -> str:
        assert self.process.stdout is not None
        return str(self.process.stdout.readline()).strip() or sys.exit("a job failed")

    def run(self, job: str) -> list[str]:
        print(job, file=self.process.stdin, flush=True)
        return self.read().split()


def show(work: str, plain: list[float], boosted: list[float], remark: str = "") -> None:
    before, after = statistics.median(plain), statistics.median(boosted)
    print(
        f"{work:<30}{before * 1e3:>9.1f} ms plain{after * 1e3:>9.1f} ms boosted"
        f"  range {(max(boosted) - min(boosted)) / after:>4.0%}{before / after:>7.2f}x  {remark}",
        flush=True,
    )


def race_job(workers: list[Worker], job: str) -> bool:
    """The two take shuffled turns, the first of which only warms up. Says whether they agree."""
    times: list[list[float]] = [[], []]
    checksums = set()
    # Where the two should be equal, it takes many runs to show that.
    end = time.monotonic() + (10 if "tiny" in job else 2)
    while len(times[0]) < 4 or (len(times[0]) < 16 and time.monotonic() < end):
        for side in random.sample([0, 1], 2):
            seconds, checksum = workers[side].run(job)
            if seconds == "skipped":
                print(f"skipped {job}: {checksum} is not installed")
                return True
            times[side].append(float(seconds))
            checksums.add(checksum)
    agree = len(checksums) == 1
    show(job, times[0][1:], times[1][1:], "same values" if agree else "THE VALUES DIFFER")
    return agree


def race_overheads(boost: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        program = str(Path(scratch) / "boost_overhead")
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, "-O2", HERE / "boost_overhead.c", "-o", program], check=True)
        starts: list[list[float]] = [[], []]
        for _ in range(21):
            for times, command in zip(starts, ([program], [*boost, program])):
                start = time.perf_counter()
                subprocess.run(command, check=True)
                times.append(time.perf_counter() - start)
        show("start, and load the driver", starts[0], starts[1])
        subprocess.run([*boost, program, "calls"], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a build folder or a bundle")
    parser.add_argument("--only", default="", help="run only the jobs whose name has this text")
    parser.add_argument("--report", action="store_true", help="say which copies were taken")
    options = parser.parse_args()
    boost = [str(options.folder.resolve() / "tools/cli/ferrocu"), "boost"]
    race_overheads(boost)
    workers = [Worker([]), Worker([*boost, "--report"] if options.report else boost)]
    jobs, _ = (worker.read().split("\t") for worker in workers)
    agreed = [race_job(workers, job) for job in jobs if options.only in job]
    for worker in workers:
        worker.process.communicate()
    return 0 if all(agreed) and not any(worker.process.returncode for worker in workers) else 1


if __name__ == "__main__":
    sys.exit(main())
