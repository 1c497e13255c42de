"""What `raynmt train --dry-run` prints."""

from collections.abc import Iterator

from raynmt.commands.api import Result
from raynmt.errors import shell_override


def _fit(plan: Result) -> Iterator[str]:
    devices, suggestion = plan["devices"], plan["suggestion"]
    if devices is None:
        yield "torch can use no GPU here. To see what fits elsewhere, add --gpus N --gpu-memory GIB."
        return
    count, memory = devices["count"], f"{devices['memory_mib'] / 1024:.0f} GiB"
    gpus = f"{count} {'GPU' if count == 1 else 'GPUs'} of {memory}"
    place = f"this machine's {memory}" if devices["kind"] == "cpu" else gpus
    yield f"It {'fits' if plan['fits'] else 'does not fit'} {place}."
    if suggestion:
        keys = " ".join(shell_override(key, value) for key, value in suggestion.items())
        yield f"{'This should be quicker' if plan['fits'] else 'This would fit'}: {keys}"
    elif suggestion is None and not plan["fits"]:
        yield "No other layout fits either. Use more memory or a smaller model, or see train.freeze and vocab.prune."


def _in_words(seconds: float) -> str:
    units = [(86_400, "days"), (3600, "hours"), (60, "minutes")]
    size, unit = next(((size, unit) for size, unit in units if seconds >= 2 * size), (1, "seconds"))
    return f"{seconds / size:,.{0 if seconds >= 10 * size else 1}f} {unit}"


def _time(duration: Result) -> Iterator[str]:
    yield (
        f"Time: about {_in_words(duration['seconds'])} for {duration['steps']:,} steps on this machine, at "
        f"{duration['tokens_per_second']:,.0f} target tokens/s, without start-up and validation."
    )
    if duration["max_minutes"] and duration["seconds"] > 60 * duration["max_minutes"]:
        yield f"train.max_minutes={duration['max_minutes']:g} would end it sooner. Raise that, or set it to null."


def describe(plan: Result) -> Iterator[str]:
    yield f"Layout: {plan['layout']} (replicas x stages x softmax shards)"
    for actor in plan["actors"]:
        yield "  {role:<28}{parameters:>13,} parameters{memory_mib:>8,} MiB{peak_mib:>8,} MiB at peak".format(**actor)
    yield "The first size is that of weights, gradients and optimizer state. The peak is an estimate of everything."
    yield from _fit(plan)
    if plan["duration"]:
        yield from _time(plan["duration"])
    yield f"Total: {plan['parameters'] / 1e6:.{0 if plan['parameters'] >= 1e8 else 2}f}M parameters"
