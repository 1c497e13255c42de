"""Both models and a training step in plain torch: one sentence at a time, with no packing, chunks or ranks."""

import math

import torch
import torch.nn.functional as F

from raynmt.ragged import BOS, EOS


def _positions(length, width):
    table = torch.zeros(length, width, dtype=torch.float64)
    for position in range(length):
        for i in range(width // 2):
            angle = (position + 2) / 10_000 ** (i / (width // 2 - 1))
            table[position, i], table[position, width // 2 + i] = math.sin(angle), math.cos(angle)
    return table


def _attention(query, key, value, heads, causal):
    mixed = []
    for q, k, v in zip(*(x.chunk(heads, 1) for x in (query, key, value)), strict=True):
        scores = q @ k.T / math.sqrt(q.shape[1])
        if causal:
            scores = scores + torch.full_like(scores, -math.inf).triu(1)
        mixed.append(scores.softmax(1) @ v)
    return torch.cat(mixed, 1)


def _transformer(spec, w, x, y):
    def norm(name, h):
        return F.layer_norm(h, (spec.width,), w[f"{name}.weight"], w[f"{name}.bias"])

    def stack(side, layers, h, encoded):
        h = h * math.sqrt(spec.width) + _positions(len(h), spec.width)
        for layer in range(layers):

            def linear(name, h, layer=layer):
                return h @ w[f"{side}.{layer}.{name}.weight"].T

            def own(h):
                parts = linear("attention.query_key_value", h).chunk(3, 1)
                return linear("attention.out", _attention(*parts, spec.heads, side == "decoder"))

            def across(h):
                parts = linear("source_attention.query", h), *linear("source_attention.key_value", encoded).chunk(2, 1)
                return linear("source_attention.out", _attention(*parts, spec.heads, False))

            def forward(h):
                return linear("down", {"relu": F.relu, "swish": F.silu}[spec.activation](linear("up", h)))

            for name, branch in {"attention": own, "source": across, "feed_forward": forward}.items():
                if name != "source" or side == "decoder":
                    name = f"{side}.{layer}.around_{name}.norm"
                    h = h + branch(norm(name, h)) if spec.norm == "pre" else norm(name, h + branch(h))
        return norm(f"{side}_norm", h) if spec.norm == "pre" else h

    return stack("decoder", spec.decoder_layers, y, stack("encoder", spec.encoder_layers, x, None))


def _lstm(spec, w, x, y):
    def run(name, inputs, hidden, cell):
        outputs = []
        for row in inputs:
            gates = w[f"{name}.weight_ih_l0"] @ row + w[f"{name}.weight_hh_l0"] @ hidden
            i, f, g, o = (gates + w[f"{name}.bias_ih_l0"] + w[f"{name}.bias_hh_l0"]).chunk(4)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            outputs.append(hidden := o.sigmoid() * cell.tanh())
        return torch.stack(outputs), hidden, cell

    for layer in range(spec.encoder_layers):
        x, *state = run(f"encoder.{layer}", x, x.new_zeros(spec.width), x.new_zeros(spec.width))
        y, *_ = run(f"decoder.{layer}", y, *state)
    return y


def logits(spec, weights, source, target):
    x = weights["source_embedding"][[*(source[::-1] if spec.reverse_source else source), EOS]]
    target_embedding = weights["source_embedding" if spec.tie == "all" else "target_embedding"]
    hidden = (_lstm if spec.arch == "lstm" else _transformer)(spec, weights, x, target_embedding[[BOS, *target]])
    return hidden @ (weights["output"] if spec.tie == "none" else target_embedding).T


def _muon(matrix, momentum, rate):
    momentum.mul_(0.95).add_(matrix.grad, alpha=0.05)
    x = 0.05 * matrix.grad + 0.95 * momentum
    x = x / x.norm()
    for _ in range(5):
        x = 3.4445 * x - 4.7750 * (x @ x.T) @ x + 2.0315 * (x @ x.T) @ (x @ x.T) @ x
    matrix.data -= rate * 0.2 * math.sqrt(max(matrix.shape)) * x


def train(spec, settings, weights, batches, rate):
    """Yield the loss, the clipped gradients and the new weights of each step."""
    weights = {name: x.detach().clone().requires_grad_() for name, x in weights.items()}
    kind = settings.optimizer.kind
    hidden = {name: x for name, x in weights.items() if x.dim() == 2 and "." in name}
    momenta = {name: torch.zeros_like(x) for name, x in hidden.items() if kind == "muon"}
    rest = [x for name, x in weights.items() if name not in momenta]
    optimizer = torch.optim.SGD(rest, rate) if kind == "sgd" else torch.optim.Adam(rest, rate, (0.9, 0.98), 1e-9)
    for batch in batches:
        total = 0
        for source, target, weight in zip(batch.source.tolist(), batch.target.tolist(), batch.weights, strict=True):
            scores, labels = logits(spec, weights, source, target), torch.tensor([*target, EOS])
            total += weight * F.cross_entropy(scores, labels, reduction="sum", label_smoothing=settings.label_smoothing)
        (total / (batch.tokens if settings.normalize_by == "tokens" else len(batch))).backward()
        norm = math.sqrt(sum(float(x.grad.square().sum()) for x in weights.values()))
        for x in weights.values():
            x.grad *= min(1, settings.clip_norm / norm)
        gradients = {name: x.grad.clone() for name, x in weights.items()}
        for x in hidden.values():
            x.data *= 1 - rate * settings.optimizer.weight_decay
        optimizer.step()
        for name, momentum in momenta.items():
            _muon(weights[name], momentum, rate)
        for x in weights.values():
            x.grad = None
        yield total.item() / batch.tokens, norm, gradients, {name: x.detach().clone() for name, x in weights.items()}
