"""The cases of one showonce server against itself. A case's docstring is the title of its table."""

import subprocess
import time
from collections.abc import Iterator
from statistics import mean

from .against_peer import compared, serve
from .bench import CLIENTS, SHELF, Bench, running
from .figures import Figure
from .load import Run, drive, sharing

ASKERS = 4  # who classify while the others teach
GPU_ROUNDS = 6


def overhead(bench: Bench) -> Iterator[Figure]:
    """What the service adds to decoding and extracting the same JPEGs in a loop"""
    server = bench.showonce()
    singles = serve(bench, server, bench.asking(server))
    calls = [server.classify(SHELF, photos) for photos in bench.batches]
    batched = serve(bench, server, sharing(calls, 2 * len(bench.cores)))
    jpegs = [photo.jpeg for photo in bench.queries]
    (bare, bare_cpu), (undecoded, _) = bench.apart("bare_extractor", bench.device, jpegs, bench.seconds)
    target = 1.15 if bench.device == "cpu" else None
    yield Figure("Time an image, 16 clients, ms", 1e3 / singles.run.throughput, 1e3 / bare, at_most=target)
    yield Figure("  against no decoding either", 1e3 / singles.run.throughput, 1e3 / undecoded)
    yield Figure("  CPU an image, ms", singles.cpu_milliseconds, bare_cpu)
    yield Figure("Time an image, requests of 32, ms", 1e3 / batched.run.throughput, 1e3 / bare, at_most=target)
    yield Figure("  against no decoding either", 1e3 / batched.run.throughput, 1e3 / undecoded)
    yield Figure("  CPU an image, ms", batched.cpu_milliseconds, bare_cpu)


def sessions(bench: Bench) -> Iterator[Figure]:
    """Classify across 1,000 sessions, 16 clients"""
    server, names = bench.showonce(), [f"customer-{number}" for number in range(bench.scaled(1000))]
    bench.apart("clone", bench.settings, SHELF, names)
    calls = [server.classify(name, [bench.queries[i % len(bench.queries)]]) for i, name in enumerate(names)]
    one = serve(bench, server, bench.asking(server))
    first_visits = drive([iter(calls)] * CLIENTS)
    many = serve(bench, server, sharing(calls, CLIENTS))
    yield from compared(many, one, throughput_at_least=0.9)
    yield Figure("Images a second, each a first visit", first_visits.throughput, one.run.throughput)
    yield Figure("RSS, MB", many.memory.rss, one.memory.rss)


def crowd(bench: Bench) -> Iterator[Figure]:
    """Sixteen clients teach one session while four classify with it"""
    server = bench.showonce()
    drive([[server.learn("crowd", bench.lesson)]])
    lessons = [server.learn("crowd", [photo]) for photo in bench.lesson]
    calm = Run(bench.timed(bench.asking(server, "crowd", ASKERS + CLIENTS)).by_client[:ASKERS])
    mixed = bench.timed([*bench.asking(server, "crowd", ASKERS), *sharing(lessons, CLIENTS)]).by_client
    asked, taught = Run(mixed[:ASKERS]), Run(mixed[ASKERS:])
    counts = [len(replies) for replies in taught.by_client]
    yield Figure("Learns a second", taught.throughput)
    yield Figure("Learns of a client, fewest", min(counts))
    yield Figure("Learns of a client, mean", mean(counts))
    yield Figure("Learns of a client, most", max(counts))
    yield Figure("Learn, median ms", taught.milliseconds())
    yield Figure("Learn, p99 ms", taught.milliseconds(99))
    yield Figure("Classified a second by the four", asked.throughput, calm.throughput)
    yield Figure("Classify, median ms", asked.milliseconds(), calm.milliseconds())
    yield Figure("Classify, p99 ms", asked.milliseconds(99), calm.milliseconds(99))


def tuned(bench: Bench) -> Iterator[Figure]:
    """Classify with a session that a task has tuned"""
    server = bench.showonce()
    bench.apart("clone", bench.settings, SHELF, ["tuned"], True)
    plain = serve(bench, server, bench.asking(server))
    first = drive([[server.classify("tuned", bench.queries[:1])]])
    own = serve(bench, server, bench.asking(server, "tuned"))
    plain_lone, own_lone = (bench.timed(bench.asking(server, name, clients=1)) for name in (SHELF, "tuned"))
    yield Figure("Time an image, 16 clients, ms", 1e3 / own.run.throughput, 1e3 / plain.run.throughput, at_most=1.3)
    yield Figure("CPU an image, ms", own.cpu_milliseconds, plain.cpu_milliseconds)
    yield Figure("A lone request, median ms", own_lone.milliseconds(), plain_lone.milliseconds(), at_most=1.3)
    yield Figure("The first, which loads the tail, ms", first.milliseconds())
    yield Figure("Accuracy, %", own.run.accuracy, plain.run.accuracy)
    yield Figure("RSS, MB", own.memory.rss, plain.memory.rss)


def idle(bench: Bench) -> Iterator[Figure]:
    """Idle, right after a request"""
    server = bench.showonce()
    drive([[server.classify(SHELF, bench.queries[:1])]])
    before = server.cpu_seconds()
    time.sleep(bench.seconds)
    yield Figure("CPU, % of a core", 100 * (server.cpu_seconds() - before) / bench.seconds, at_most=1)


def gpu_memory(bench: Bench) -> Iterator[Figure]:
    """The first GPU's memory, over rounds of requests of 1 to 40 images"""

    def used() -> float:
        query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        return float(subprocess.check_output(query))

    bench.stop()
    others, server = used(), bench.showonce()
    yield Figure("When ready, MiB", used() - others)
    clients = sharing([server.classify(SHELF, bench.queries[:size]) for size in range(1, 41)], CLIENTS)
    after = []
    for number in range(1, GPU_ROUNDS + 1):
        drive(clients, bench.seconds / 2)
        after.append(used() - others)
        yield Figure(f"After round {number}, MiB", after[-1])
    yield Figure("Growth after the first round, %", 100 * (max(after) / after[0] - 1), at_most=2)


def agreement(bench: Bench) -> Iterator[Figure]:
    """A session of 20 classes taught on this device, and asked on it and on a CPU"""
    server, classes = bench.showonce(), bench.scaled(20, least=3)
    drive([[server.learn("travelling", bench.inputs.photos("grocery", "train", classes, bench.scaled(10)))]])
    queries = bench.inputs.photos("grocery", "test", classes, bench.scaled(15))
    with running(bench.new_showonce("on-a-cpu", device="cpu")) as on_a_cpu:
        here, there = (drive([[side.classify("travelling", queries)]]) for side in (server, on_a_cpu))
    same = [one == other for one, other in zip(here.replies[0].guesses, there.replies[0].guesses, strict=True)]
    yield Figure(f"The same label, % of {len(same)} images", 100 * mean(same), at_least=98)
    yield Figure("Accuracy, %", here.accuracy, there.accuracy)
