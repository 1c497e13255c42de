"""What `raynmt train --dry-run` prints."""

from collections.abc import Iterator

from raynmt.commands.api import Result
from raynmt.errors import shell_override


def _gpus(count: int) -> str:
    return f"{count} {'GPU' if count == 1 else 'GPUs'}"


def _keys(keys: Result) -> str:
    return " ".join(shell_override(key, value) for key, value in keys.items())


def _fit(plan: Result) -> Iterator[str]:
    devices, suggestion = plan["devices"], plan["suggestion"]
    if devices is None:
        yield "torch can use no GPU here. To see what fits elsewhere, add --gpus N --gpu-memory GIB."
        return
    memory = f"{devices['memory_mib'] / 1024:.0f} GiB"
    place = f"this machine's {memory}" if devices["kind"] == "cpu" else f"{_gpus(devices['count'])} of {memory}"
    yield f"It {'fits' if plan['fits'] else 'does not fit'} {place}."
    if suggestion:
        yield f"{'This should be quicker' if plan['fits'] else 'This would fit'}: {_keys(suggestion)}"
    elif suggestion is None and not plan["fits"]:
        yield "No other layout fits either. Use more memory or a smaller model, or see lora.rank and vocab.prune."
        if more := plan["on_more_gpus"]:
            yield f"It would fit {more['gpus']} such GPUs with {_keys(more['suggestion'])}"


def _scaling(scaling: Result, gpus_per_node: int) -> Iterator[str]:
    gpus, useful = scaling["gpus"], scaling["useful_gpus"]
    yield f"Scaling, as an estimate for H100s with NVLink, {gpus_per_node} to a node, and 100 Gbit/s between nodes:"
    if gpus > scaling["replica_gpus"]:
        speed_up = f"{scaling['speed_up']:.{1 if scaling['speed_up'] >= 1 else 2}f}"
        yield f"  {gpus} GPUs train {speed_up} times as fast as {_gpus(scaling['replica_gpus'])}."
    if useful is None:
        yield "  Several times as many GPUs would still pay."
        return
    is_full = useful % gpus_per_node == 0
    another = "another node" if is_full else "another GPU" if scaling["replica_gpus"] == 1 else "another replica"
    yield f"  Beyond {_gpus(useful)}, {another} does not pay: it gains under a quarter of what it costs."
    if scaling["remedy"]:
        yield f"  {scaling['more_gpus']} GPUs would pay with {_keys(scaling['remedy'])}"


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
    if plan["scaling"]:
        yield from _scaling(plan["scaling"], plan["devices"]["gpus_per_node"])
    if plan["duration"]:
        yield from _time(plan["duration"])
    yield f"Total: {plan['parameters'] / 1e6:.{0 if plan['parameters'] >= 1e8 else 2}f}M parameters"
