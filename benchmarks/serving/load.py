"""`raynmt serve` with an En-Fr model: start-up, 32 clients against `translate`, refusals, and Ray Serve's replicas."""

import asyncio
import contextlib
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import aiohttp
import psutil
import requests

import raynmt
from benchmarks.common import RAYNMT, arguments, saved
from raynmt.devices.allocator import keep_freed_memory
from raynmt.storage.text import read_lines

CLIENTS = 32
Result = dict[str, object]


@dataclass(frozen=True)
class Answer:
    status: int
    texts: list[str]
    seconds: float


def request_for(texts: Sequence[str]) -> dict[str, object]:
    return {"q": list(texts), "source": "en", "target": "fr"}


async def ask_all(url: str, batches: Iterator[Sequence[str]], clients: int = CLIENTS) -> list[Answer]:
    """Each client sends the next batch as soon as it has its answer. The answers are in the order of the batches."""
    numbered, answers = enumerate(batches), {}

    async def client(session: aiohttp.ClientSession) -> None:
        for number, texts in numbered:
            began = time.monotonic()
            async with session.post(f"{url}/translate", json=request_for(texts)) as response:
                translations = (await response.json()).get("translatedText", [])
            answers[number] = Answer(response.status, translations, time.monotonic() - began)

    unlimited = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=unlimited, timeout=aiohttp.ClientTimeout(None)) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return [answers[number] for number in sorted(answers)]


def in_batches(lines: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (lines[start : start + size] for start in range(0, len(lines), size))


@contextlib.contextmanager
def command(model: Path, *options: str) -> Iterator[tuple[str, float]]:
    """Yield the address of a real `raynmt serve`, and the seconds from its start to its first translation."""
    began = time.monotonic()
    with subprocess.Popen(
        [*RAYNMT, "serve", model, "--port", "0", *options], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            requests.post(f"{url}/translate", json=request_for(["A dog runs."])).raise_for_status()
            yield url, time.monotonic() - began
        finally:
            server.terminate()


def throughput(model: Path, lines: list[str], rounds: int, sizes: Sequence[int], with_bound: bool) -> Result:
    """Sentences a second, without loading the model. `translate` gets all the lines in one call, and sorts them.

    Clients with one sentence each allow no batch of over 32, so `translate` on 32 lines at a time is their bound.
    """
    keep_freed_memory()
    translator, speeds, result = raynmt.load(model), {}, {}
    translator.search(["Hello."])
    with command(model) as (url, start_up):
        for _ in range(rounds):
            began = time.monotonic()
            expected = [best.text for (best,) in translator.search(lines)]
            speeds.setdefault("translate", []).append(round(len(lines) / (time.monotonic() - began), 2))
            if with_bound:
                began = time.monotonic()
                for batch in in_batches(lines, CLIENTS):
                    translator.search(batch)
                speeds.setdefault("translate, 32 at a time", []).append(
                    round(len(lines) / (time.monotonic() - began), 2)
                )
            for size in sizes:
                name, began = f"{size} in a request", time.monotonic()
                answers = asyncio.run(ask_all(url, in_batches(lines, size)))
                speeds.setdefault(name, []).append(round(len(lines) / (time.monotonic() - began), 2))
                texts = [text for answer in answers for text in answer.texts]
                result[name] = {
                    "of_translate": round(statistics.mean(speeds[name]) / statistics.mean(speeds["translate"]), 3),
                    "same_as_translate": sum(ours == theirs for ours, theirs in zip(texts, expected, strict=True)),
                    "median_seconds": round(statistics.median(answer.seconds for answer in answers), 2),
                }
        alone = asyncio.run(ask_all(url, in_batches(lines[:10], 1), clients=1))
    result["lone_client_seconds"] = round(statistics.median(answer.seconds for answer in alone), 2)
    return {"lines": len(lines), "start_up_seconds": round(start_up, 1), "sentences_per_second": speeds} | result


def refusals(model: Path, lines: list[str]) -> Result:
    """Both are timed while the model is busy with a full queue."""

    def timed(url: str, **request: object) -> Result:
        responses = [requests.post(f"{url}/translate", **request) for _ in range(5)]
        milliseconds = statistics.median(1000 * each.elapsed.total_seconds() for each in responses)
        return {"statuses": sorted({each.status_code for each in responses}), "milliseconds": round(milliseconds, 1)}

    async def measure(url: str) -> Result:
        busy = asyncio.create_task(ask_all(url, in_batches(lines[:64], 32), clients=2))
        await asyncio.sleep(0.3)
        result = {
            "full queue": timed(url, json=request_for(["A dog runs."])),
            "1 MB": timed(url, data=b"q=" + b"a" * 10**6),
            "100 MB": timed(url, data=b"q=" + b"a" * 10**8),
        }
        return result | {"accepted": [answer.status for answer in await busy]}

    with command(model, "--max-queue", "2") as (url, start_up):
        return asyncio.run(measure(url)) | {"start_up_seconds": round(start_up, 1)}


def replicas(model: Path, lines: list[str]) -> Result:
    """One of two replicas is killed under load. Then the clients pause, and come back. The pause is made short."""
    from ray import serve

    from raynmt.cluster import serving

    def running() -> int:
        (application,) = serve.status().applications.values()
        return application.deployments["Replica"].replica_states.get("RUNNING", 0)

    async def seconds_until(condition: Callable[[], bool]) -> float:
        began = time.monotonic()
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.5)
        return round(time.monotonic() - began, 1)

    async def under_load(url: str, event: Callable[[], object]) -> Result:
        """Load until `event` has happened and two replicas run."""
        sent, is_over = [], False

        def batches() -> Iterator[Sequence[str]]:
            while not is_over:
                sent.append(lines[len(sent) % len(lines)])
                yield sent[-1:]

        load = asyncio.create_task(ask_all(url, batches()))
        await asyncio.sleep(1)
        event()
        seconds = await seconds_until(lambda: running() < 2) + await seconds_until(lambda: running() == 2)
        is_over = True
        answers = await load
        return {
            "seconds_until_two_run": round(seconds + 1, 1),
            "requests": len(answers),
            "right_answers": sum(each.texts == [expected[line]] for line, each in zip(sent, answers, strict=True)),
            "longest_seconds": round(max(each.seconds for each in answers), 1),
        }

    def kill_one() -> None:
        children = psutil.Process().children(recursive=True)
        next(each for each in children if "ServeReplica" in " ".join(each.cmdline())).kill()

    expected = dict(zip(lines, raynmt.translate(model, lines), strict=True))
    began = time.monotonic()
    with (
        mock.patch.object(serving, "DOWNSCALE_SECONDS", 5),
        raynmt.serve(model, port=0, actors=2, wait=False) as server,
    ):
        result: Result = {"start_up_seconds": round(time.monotonic() - began, 1)}
        result["killed"] = asyncio.run(under_load(server.url, kill_one))
        result["seconds_until_one_runs"] = asyncio.run(seconds_until(lambda: running() == 1))
        result["scaled_up"] = asyncio.run(under_load(server.url, lambda: None))
    return result


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", type=Path, required=True, help="from English to French")
    parser.add_argument("--lines", type=int, default=640, help="of Multi30k's test set")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--sizes", type=int, nargs="+", default=[1, 20], help="sentences in a request; Weblate sends 20"
    )
    parser.add_argument("--no-bound", action="store_true", help="skip `translate` on 32 lines at a time")
    parser.add_argument("--parts", nargs="+", default=["throughput", "refusals", "replicas"])
    options = parser.parse_args()
    lines = list(read_lines(options.data / "multi30k/test2016.en"))[: options.lines]
    parts = {
        "throughput": partial(throughput, options.model, lines, options.rounds, options.sizes, not options.no_bound),
        "refusals": partial(refusals, options.model, lines),
        "replicas": partial(replicas, options.model, lines[:64]),
    }
    for name in options.parts:
        print(name, saved(options.out / "serving" / f"{name}.json", parts[name]))


if __name__ == "__main__":
    main()
