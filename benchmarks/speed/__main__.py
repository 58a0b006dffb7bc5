"""Starts showonce and the peer on loopback, drives one at a time over HTTP, and prints figures beside targets."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from rich.console import Console

from showonce_models.errors import ModelError

from . import against_peer, alone, on_redis
from .bench import Bench, progress
from .figures import Figure, table
from .inputs import Inputs


class Case(NamedTuple):
    measure: Callable[[Bench], Iterator[Figure]]
    against: str = ""
    needs_gpu: bool = False


# Memory is compared before the cases that fill showonce's caches, and neighbours share a peer where they can.
CASES = {
    "start": Case(against_peer.start, "the peer"),
    "lone": Case(against_peer.lone, "the peer"),
    "classify": Case(against_peer.classify, "the peer"),
    "large": Case(against_peer.large, "the peer"),
    "batches": Case(against_peer.batches, "the peer"),
    "learn-folder": Case(against_peer.learn_folder, "the peer"),
    "learn-one": Case(against_peer.learn_one, "the peer"),
    "overhead": Case(alone.overhead, "bare"),
    "sessions": Case(alone.sessions, "one session"),
    "crowd": Case(alone.crowd, "all classify"),
    "tuned": Case(alone.tuned, "plain"),
    "idle": Case(alone.idle),
    "replicas": Case(on_redis.replicas, "one replica"),
    "redis": Case(on_redis.redis),
    "gpu-memory": Case(alone.gpu_memory, needs_gpu=True),
    "agreement": Case(alone.agreement, "on a CPU", needs_gpu=True),
}


def positive(text: str) -> float:
    if not 0 < float(text) <= 600:
        raise argparse.ArgumentTypeError(f"must be above 0 and at most 600, not {text}")
    return float(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="the folder with grocery.parquet and cifar100.parquet")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--cases", nargs="+", choices=CASES, metavar="CASE", help=f"of {', '.join(CASES)}; default: all that apply")
    add("--seconds", type=positive, default=5, help="of each timed run (default: 5)")
    add("--scale", type=positive, default=1, help="shrink the counts of images, classes and sessions, for a trial")
    add("--tune-peer", action="store_true", help="try the peer's grid of settings in each case, and use the best")
    add("--peer-precision", choices=["float32", "bfloat16", "float16"], help="default: float32, or float16 on a GPU")
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    options.cases = options.cases or [name for name, case in CASES.items() if on_gpu or not case.needs_gpu]
    options.peer_precision = options.peer_precision or ("float16" if on_gpu else "float32")
    return options


def describe(bench: Bench) -> dict[str, Any]:
    facts = dict(line.split(":", 1) for line in subprocess.check_output(["lscpu"], text=True).splitlines())
    hardware = f"{len(bench.cores)} cores of {facts['Model name'].strip()}, {psutil.virtual_memory().total >> 30} GiB"
    if bench.device == "cuda":
        query = ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"]
        hardware += f", {subprocess.check_output(query, text=True).strip()}"
    packages = ("showonce", "litserve", "torch", "timm", "scikit-learn")
    return {
        "hardware": hardware,
        "software": ", ".join(f"{name} {version(name)}" for name in packages),
        "settings": f"{bench.seconds:g} s a run, scale {bench.scale:g}, the peer in {bench.peer_precision}",
        "load average at the start": round(psutil.getloadavg()[0], 2),
    }


def run(bench: Bench, cases: list[str], json_file: Path | None) -> None:
    console, conditions = Console(highlight=False), describe(bench)
    for name, value in conditions.items():
        console.print(f"{name.capitalize()}: {value}", markup=False)
    results = {}
    for name in dict.fromkeys(cases):
        progress.print(f"\n{name} …")
        case, began = CASES[name], time.perf_counter()
        bench.peer_tuning = None
        figures = list(case.measure(bench))
        tuning = bench.peer_tuning
        caption = f"Took {time.perf_counter() - began:.0f} s." + (f" The peer: {tuning}." if tuning else "")
        console.print(table(case.measure.__doc__, case.against, figures, caption))
        results[name] = {
            "title": case.measure.__doc__,
            "against": case.against,
            "peer": tuning and tuning._asdict(),
            "figures": [figure.as_json() for figure in figures],
        }
        if json_file:  # after each case, so that an interrupted run keeps what it has
            json_file.write_text(json.dumps(conditions | {"cases": results}, indent=2) + "\n")


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the servers must not outlive this process
    with tempfile.TemporaryDirectory() as folder:
        shared = {
            name: getattr(options, name) for name in ("device", "seconds", "scale", "tune_peer", "peer_precision")
        }
        bench = Bench(Inputs(options.data), Path(folder), **shared)
        try:
            run(bench, options.cases, options.json)
        except ModelError as error:
            sys.exit(str(error))
        finally:
            bench.stop()


if __name__ == "__main__":
    main()
