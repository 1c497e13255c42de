"""The process of one rank: it checks its device, and then the collectives with the other ranks.

It writes a line of JSON for each `RankResult`. A check is first written as unfinished, so that a crash or a hang can
be attributed to it.
"""

import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from raynmt.checking import layouts
from raynmt.checking.findings import Finding
from raynmt.checking.kernels import KERNELS
from raynmt.checking.processes import Assignment, RankResult
from raynmt.devices.network import confine_collectives
from raynmt.devices.selection import choose_device, first_line
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.models.precision import Precision

_TIMEOUT = timedelta(seconds=60)
_BFLOAT16_TOLERANCE, _FLOAT32_TOLERANCE, _FLOAT64_TOLERANCE = 0.1, 1e-4, 1e-7
_TF32_TOLERANCE = 0.01  # cuDNN's LSTM multiplies float32 with 10 bits of mantissa.

_REINSTALL = "Install the torch that raynmt is tested with, by `make install`."
_GPU_REMEDY = f"Until this passes, do not train on this GPU. See its memory and errors in `nvidia-smi -q`. {_REINSTALL}"
_REPETITION_REMEDY = "Training still works, but a resumed run will differ from an undisturbed one in its rounding."
_NETWORK_REMEDIES = {
    "gloo": "Let the nodes reach each other on all TCP ports, or name their interface in GLOO_SOCKET_IFNAME.",
    "nccl": (
        "Run this again with NCCL_DEBUG=WARN. On one node, try NCCL_P2P_DISABLE=1, and give a container "
        "`--shm-size=1g`. Between nodes, open all TCP ports, or name their interface in NCCL_SOCKET_IFNAME."
    ),
}


@dataclass(frozen=True)
class Check:
    """`run` returns whether the check passed, and what it found."""

    name: str
    remedy: str
    run: Callable[[], tuple[bool, str]]

    def finding(self) -> Finding:
        try:
            ok, detail = self.run()
        except Exception as error:  # Any failure is a finding.
            ok, detail = False, f"{type(error).__name__}: {first_line(error)}"
        return Finding(self.name, ok, detail, "" if ok else self.remedy)


def _within_tolerance(error: float, tolerance: float, setting: str) -> tuple[bool, str]:
    return error <= tolerance, f"off by {error:.1g} {setting}; up to {tolerance:g} is allowed"


def _check_kernel(name: str, device: torch.device, precision: Precision) -> tuple[bool, str]:
    if name == "repetition":
        tolerance = 0.0
    elif precision.compute == torch.bfloat16:
        tolerance = _BFLOAT16_TOLERANCE
    else:
        tolerance = _TF32_TOLERANCE if name == "LSTM" and device.type == "cuda" else _FLOAT32_TOLERANCE
    return _within_tolerance(
        KERNELS[name](device, precision), tolerance, f"in {str(precision.compute).removeprefix('torch.')}"
    )


def kernel_checks(device: torch.device) -> Iterator[Check]:
    """Each check runs in the precision that `auto` gives training on this device, or decoding for beam search."""
    for name in KERNELS:
        precision = (Precision.for_decoding if name == "beam search" else Precision.named)("auto", device)
        remedy = _GPU_REMEDY if device.type == "cuda" else _REINSTALL
        if name == "repetition":
            remedy = f"{_REPETITION_REMEDY} {_REINSTALL}"
        elif name in ("attention", "softmax", "training") and device.type == "cpu":
            remedy = "Set CC=false, so that raynmt uses torch's kernels and does not compile its own."
        yield Check(f"{name} on {device}", remedy, functools.partial(_check_kernel, name, device, precision))


def group_checks(ranks: int, backend: str, make_mesh: Callable[[Layout], Mesh]) -> Iterator[Check]:
    def bandwidth() -> tuple[bool, str]:
        speed, is_right = layouts.all_reduce_bandwidth(make_mesh(Layout(ranks)))
        return is_right, f"reduces {speed / 1e9:.2g} GB/s over {backend}" if is_right else "the sums are wrong"

    def step(layout: Layout) -> tuple[bool, str]:
        error = layouts.sharded_step_error(make_mesh(layout))
        return _within_tolerance(error, _FLOAT64_TOLERANCE, "from unsharded steps in float64")

    yield Check("all-reduce", _NETWORK_REMEDIES[backend], bandwidth)
    for layout in layouts.layouts_for(ranks):
        remedy = f"Until this passes, train on one actor. {_NETWORK_REMEDIES[backend]}"
        yield Check(f"layout {layout}", remedy, functools.partial(step, layout))


def _run(check: Check, is_collective: bool) -> bool:
    def write(finding: Finding, is_finished: bool) -> None:
        print(json.dumps(dataclasses.asdict(RankResult(finding, is_collective, is_finished))), flush=True)

    write(Finding(check.name, False, "", check.remedy), is_finished=False)
    write(finding := check.finding(), is_finished=True)
    return finding.ok


def main(own: Assignment) -> None:
    device = torch.device(own.device)
    torch.set_num_threads(min(2, torch.get_num_threads()))  # Enough to use the kernels' threads.

    def start() -> tuple[bool, str]:
        torch.cuda.set_device(choose_device(own.device))
        return True, "runs a kernel"

    def rendezvous() -> tuple[bool, str]:
        confine_collectives(own.host)
        store = dist.TCPStore(own.store_host, own.store_port, is_master=False, timeout=_TIMEOUT)
        dist.init_process_group("gloo", store=store, rank=own.rank, world_size=own.ranks, timeout=_TIMEOUT)
        return True, f"{own.ranks} ranks connected"

    def make_mesh(layout: Layout) -> Mesh:
        return Mesh(layout, own.rank, device, own.backend, _TIMEOUT, _TIMEOUT)

    has_started = device.type == "cpu" or _run(Check(own.device, _GPU_REMEDY, start), is_collective=False)
    if has_started and own.checks_kernels:
        for check in kernel_checks(device):
            _run(check, is_collective=False)
    for check in [
        Check("rendezvous", _NETWORK_REMEDIES["gloo"], rendezvous),
        *group_checks(own.ranks, own.backend, make_mesh),
    ]:
        has_passed = _run(check, is_collective=True)
        if not has_passed:  # The ranks may no longer be synchronized.
            return
    dist.barrier()  # No rank may close its connections while another still reads.
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Assignment(**json.loads(sys.argv[1])))
