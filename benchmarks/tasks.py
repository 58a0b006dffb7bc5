"""Tasks through HTTP: accuracy on grocery in two tasks, and a task's time and memory against learning its images.

python -m benchmarks.tasks DATA [--cases grocery cost]
"""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from calls import accuracy, learn, ok, start_task
from servers import Server
from showonce_training.image_sets import ImageSet

PATIENCE_SECONDS = 3600


def pairs(images, labels):
    return [(images.data(row), label) for row, label in enumerate(images.labels.tolist()) if label in labels]


def run_task(server, session, images):
    """Its record, its seconds from upload to done, and the worker's largest resident memory."""
    began, peak = time.monotonic(), 0
    task = start_task(server.http, session, images)
    while task["state"] in ("queued", "running") and time.monotonic() < began + PATIENCE_SECONDS:
        time.sleep(0.25)
        with suppress(psutil.NoSuchProcess):
            peak = max([peak, *(child.memory_info().rss for child in psutil.Process(server.process.pid).children())])
        task = ok(server.http.get(f"/sessions/{session}/tasks/{task['id']}"))
    assert task["state"] == "done", task
    return task, time.monotonic() - began, peak


def grocery(server, train, test, labels):
    for half in (labels[::2], labels[1::2]):
        task, _, peak = run_task(server, "grocery", pairs(train, half))
        print(f"{task['images']} images, {peak / 1e9:.1f} GB. {task['detail']}", flush=True)
    asked = pairs(test, labels)
    parts = [asked[start : start + 500] for start in range(0, len(asked), 500)]
    right = sum(accuracy(server.http, "grocery", part) * len(part) for part in parts)
    print(f"grocery after two tasks: {right / len(asked):.1%} of {len(asked)} test images")


def cost(server, train, test, labels):
    cartons = pairs(train, [label for label in labels if label.startswith("Arla")][:10])
    began = time.monotonic()
    learn(server.http, "learned", cartons)
    learning = time.monotonic() - began
    task, seconds, peak = run_task(server, "tuned", cartons)
    print(f"{len(cartons)} images: learn {learning:.1f} s, task {seconds:.1f} s ({seconds / learning:.1f} times)")
    print(f"{peak / 1e9:.1f} GB. {task['detail']}")


def main():
    cases = {"grocery": grocery, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    options = parser.parse_args()
    images = ImageSet.read(options.data / "grocery.parquet")
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder)).start()
        try:
            for case in options.cases:
                cases[case](server, images.only("train"), images.only("test"), sorted(set(images.labels.tolist())))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
