"""What the checks found, as JSON and as text."""

import dataclasses
import json
from dataclasses import dataclass, field

from raynmt.errors import InputError


@dataclass(frozen=True)
class Finding:
    """`remedy` is what to do about a failure, and is empty otherwise."""

    name: str
    ok: bool
    detail: str
    remedy: str = ""

    def describe(self) -> str:
        line = f"  {'ok' if self.ok else 'FAILED':<7}{self.name}: {self.detail}"
        return f"{line}\n{'':9}{self.remedy}" if self.remedy else line


@dataclass
class NodeReport:
    address: str
    versions: dict[str, str] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    checks: list[Finding] = field(default_factory=list)


@dataclass
class Report:
    """`device` was checked, or is None if the requested one cannot be used. `checks` are those across all nodes."""

    device: str | None
    nodes: list[NodeReport]
    checks: list[Finding]

    @property
    def failures(self) -> list[Finding]:
        findings = [*(finding for node in self.nodes for finding in node.checks), *self.checks]
        return [finding for finding in findings if not finding.ok]

    @property
    def exit_code(self) -> int:
        if self.device is None:
            return InputError.exit_code
        return 1 if self.failures else 0

    def to_json(self) -> dict[str, object]:
        return {"ok": self.exit_code == 0} | dataclasses.asdict(self)

    def describe(self, as_json: bool) -> str:
        if as_json:
            return json.dumps(self.to_json(), indent=2)
        lines = []
        for node in self.nodes:
            versions = ", ".join(f"{name} {version}" for name, version in node.versions.items())
            lines += [f"Node {node.address}", *(f"  {line}" for line in [versions, *node.devices] if line)]
            lines += [finding.describe() for finding in node.checks]
        if self.checks:
            lines += ["Together", *(finding.describe() for finding in self.checks)]
        failed = len(self.failures)
        lines.append(f"{failed} {'check' if failed == 1 else 'checks'} failed." if failed else "All checks passed.")
        return "\n".join(lines)
