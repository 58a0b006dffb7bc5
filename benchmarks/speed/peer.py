"""The peer, as a script: DINOv2-small's class token in torch and scikit-learn's logistic regression, behind LitServe.

One route takes multipart `session` and `images`, and learns if there are `labels`, so a worker holds one network.
torch and scikit-learn are imported only by the workers, which keeps LitServe's other processes small and quick.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import litserve
import numpy as np
from filelock import FileLock
from PIL import Image

SIZE = 224
TOP = 5
IMAGES_A_PASS = {"cpu": 8, "cuda": 64}


class Sessions:
    """A file a session, so that what one worker learns reaches the others."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._heads: dict[str, tuple[int, dict[str, Any]]] = {}

    def learn(self, session: str, embeddings: np.ndarray, labels: list[str]) -> dict[str, Any]:
        from sklearn.linear_model import LogisticRegression

        path, learned = self._folder / f"{session}.npz", len(labels)
        with FileLock(path.with_suffix(".lock")):
            if path.exists():
                with np.load(path) as stored:
                    embeddings, labels = (
                        np.concatenate([stored["embeddings"], embeddings]),
                        [*stored["labels"], *labels],
                    )
            fit = LogisticRegression(C=100, max_iter=1000).fit(embeddings, labels)
            weights, bias = fit.coef_, fit.intercept_
            if len(fit.classes_) == 2:  # scikit-learn then keeps one row, for the second class against the first
                weights, bias = np.pad(weights, [(1, 0), (0, 0)]), np.pad(bias, (1, 0))
            draft = path.with_suffix(".draft.npz")
            head = {"classes": fit.classes_, "weights": weights, "bias": bias, "version": len(labels)}
            np.savez(draft, embeddings=embeddings, labels=labels, **head)
            draft.replace(path)
        return {"version": len(labels), "learned": learned}

    def classify(self, session: str, embeddings: np.ndarray) -> dict[str, Any]:
        from scipy.special import softmax

        head = self._head(session)
        predictions = []
        for row in softmax(embeddings @ head["weights"].T + head["bias"], axis=1):
            ranking = [{"label": str(head["classes"][i]), "probability": float(row[i])} for i in np.argsort(-row)[:TOP]]
            predictions.append({"ranking": ranking})
        return {"version": int(head["version"]), "predictions": predictions}

    def _head(self, session: str) -> dict[str, Any]:
        path = self._folder / f"{session}.npz"
        size = path.stat().st_size  # every learn adds to it
        if session not in self._heads or self._heads[session][0] != size:
            with np.load(path) as stored:
                self._heads[session] = size, {name: stored[name] for name in ("classes", "weights", "bias", "version")}
        return self._heads[session][1]


class Job(NamedTuple):
    session: str
    files: list[Any]
    labels: list[str]


def _pixels(file: Any) -> np.ndarray:
    return np.asarray(Image.open(file).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))


class Classifier(litserve.LitAPI):
    def __init__(self, options: argparse.Namespace) -> None:
        # With a timeout of 0, LitServe's batching loop would spin. Without batching, it has no such loop.
        super().__init__(max_batch_size=options.batch, batch_timeout=0.002 if options.batch > 1 else 0)
        self.options = options

    def setup(self, device: str) -> None:
        import sklearn.linear_model  # noqa: F401 (or the first learn would wait for it)
        import timm
        import torch

        torch.set_num_threads(self.options.threads)
        self.dtype = getattr(torch, self.options.precision)
        self.network = timm.create_model(
            self.options.network,
            pretrained=True,
            pretrained_cfg_overlay={"file": self.options.weights},
            num_classes=0,
            img_size=SIZE,
        )
        self.network.eval().to(device, self.dtype)
        self.mean, self.deviation = (
            torch.tensor(self.network.pretrained_cfg[name], device=device) for name in ("mean", "std")
        )
        self.decoders = ThreadPoolExecutor(self.options.threads)
        self.sessions = Sessions(self.options.folder)
        self._embed([np.zeros((SIZE, SIZE, 3), np.uint8)])

    def decode_request(self, request):  # LitServe reads the annotations, and gives a form where there are none
        return Job(request["session"], [image.file for image in request.getlist("images")], request.getlist("labels"))

    def predict(self, jobs: Job | list[Job]) -> Any:
        if isinstance(jobs, Job):
            return self.predict([jobs])[0]
        pixels = list(self.decoders.map(_pixels, [file for job in jobs for file in job.files]))
        step = IMAGES_A_PASS[self.options.device]
        embeddings = np.concatenate([self._embed(pixels[i : i + step]) for i in range(0, len(pixels), step)])
        shares = np.split(embeddings, np.cumsum([len(job.files) for job in jobs])[:-1])
        return [
            self.sessions.learn(session, share, labels) if labels else self.sessions.classify(session, share)
            for (session, _, labels), share in zip(jobs, shares, strict=True)
        ]

    def _embed(self, pixels: list[np.ndarray]) -> np.ndarray:
        import torch

        with torch.inference_mode():
            images = (torch.from_numpy(np.stack(pixels)).to(self.mean.device) / 255 - self.mean) / self.deviation
            tokens = self.network(images.permute(0, 3, 1, 2).to(self.dtype))
            return torch.nn.functional.normalize(tokens.float()).cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = {int: ["port", "workers", "threads", "batch"], str: ["device", "precision", "network", "weights"]}
    for kind, names in (kinds | {Path: ["folder"]}).items():
        for name in names:
            parser.add_argument(f"--{name}", type=kind, required=True)
    options = parser.parse_args()
    server = litserve.LitServer(
        Classifier(options), accelerator=options.device, devices=1, workers_per_device=options.workers, timeout=False
    )
    server.run(
        host="127.0.0.1",
        port=options.port,
        num_api_servers=max(1, options.workers // 2),
        log_level="warning",
        generate_client_file=False,
    )


if __name__ == "__main__":
    main()
