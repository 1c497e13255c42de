"""The reference that numerical code is compared with: each architecture and a training step in plain torch.

It takes one sentence at a time, with no packing, chunks or ranks.
"""

import fnmatch
import math

import torch
import torch.nn.functional as F

_ACTIVATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: x / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "swish": F.silu,
}


def _sinusoids(spec, length):
    half = spec.width // 2
    table = torch.zeros(length, spec.width, dtype=torch.float64)
    for position in range(length):
        for i in range(half):
            if spec.positions == "fairseq":
                angle = (position + 2) / 10_000 ** (i / (half - 1))
            else:
                angle = position / 10_000 ** (i / half)
            table[position, i], table[position, half + i] = math.sin(angle), math.cos(angle)
    return table


def _bucket(spec, query, key, causal):
    """T5's bucket for a pair of positions."""
    buckets = spec.relative_buckets if causal else spec.relative_buckets // 2
    distance, exact = abs(key - query), buckets // 2
    if distance < exact:
        bucket = distance
    else:
        growth = math.log(distance / exact) / math.log(spec.relative_max_distance / exact)
        bucket = min(buckets - 1, exact + int(growth * (buckets - exact)))
    return bucket + buckets if key > query and not causal else bucket


def _rotated(spec, x, base):
    """RoPE, with a head's two halves as the real and the imaginary part."""
    real, imaginary = x.unflatten(1, (-1, 2, spec.attention_width // spec.heads // 2)).unbind(2)
    half = real.shape[2]
    angles = [[[position / base ** (i / half) for i in range(half)]] for position in range(len(x))]
    turned = torch.complex(real, imaginary) * (1j * torch.tensor(angles, dtype=x.dtype)).exp()
    return torch.stack([turned.real, turned.imag], 2).flatten(1)


def _attention(spec, query, key, value, causal=False, bias_table=None, watch=None, window=None):
    """`watch` is called with each head's number and its log-probabilities."""
    if bias_table is not None:
        buckets = torch.tensor([[_bucket(spec, i, j, causal) for j in range(len(key))] for i in range(len(query))])
    outputs = []
    for head, q in enumerate(query.chunk(spec.heads, 1)):
        key_heads = spec.key_value_heads or spec.heads
        k, v = (x.chunk(key_heads, 1)[head * key_heads // spec.heads] for x in (key, value))
        scores = q @ k.T
        if spec.scale_attention:
            scores = scores * (spec.attention_scale or 1 / math.sqrt(q.shape[1]))
        if spec.attention_soft_cap:
            scores = spec.attention_soft_cap * torch.tanh(scores / spec.attention_soft_cap)
        if window:
            scores = scores + torch.full_like(scores, -math.inf).tril(-window)
        if bias_table is not None:
            scores = scores + bias_table[buckets, head]
        if causal:
            scores = scores + torch.full_like(scores, -math.inf).triu(1)
        if watch:
            watch(head, scores.log_softmax(1))
        outputs.append(scores.softmax(1) @ v)
    return torch.cat(outputs, 1)


def _norm(spec, weights, name, x):
    if spec.norm_kind == "rms":
        gain = spec.norm_offset + weights[f"{name}.weight"]
        return x / (x.square().mean(-1, keepdim=True) + spec.norm_epsilon).sqrt() * gain
    return F.layer_norm(x, (spec.width,), weights[f"{name}.weight"], weights[f"{name}.bias"], spec.norm_epsilon)


def _layer(spec, weights, stack, index, x, encoded, watch):
    def linear(name, x):
        y = x @ weights[f"{stack}.{index}.{name}.weight"].T
        projections = name.removeprefix("attention.") if "." in name else "feed_forward"
        return y + weights[f"{stack}.{index}.{name}.bias"] if spec.linear_bias or projections in spec.biased else y

    def norm_of_heads(name, x):
        return _norm(spec, weights, f"{stack}.{index}.attention.{name}", x.view(len(x), -1, spec.head_width)).flatten(1)

    def self_attention(x):
        query, key, value = linear("attention.query_key_value", x).split(spec.query_key_value_rows, 1)
        window = spec.sliding_window if index in spec.local_layers else None
        if spec.query_key_norm == "before_rotation":
            query, key = norm_of_heads("query_norm", query), norm_of_heads("key_norm", key)
        if spec.positions == "rotary":
            base = (window and spec.local_rotary_base) or spec.rotary_base
            query, key = _rotated(spec, query, base), _rotated(spec, key, base)
        if spec.query_key_norm == "after_rotation":
            query, key = norm_of_heads("query_norm", query), norm_of_heads("key_norm", key)
        table = weights[f"{stack}_position_bias"] if spec.positions == "relative" else None
        return linear("attention.out", _attention(spec, query, key, value, stack == "decoder", table, window=window))

    def cross_attention(x):
        key, value = linear("source_attention.key_value", encoded).chunk(2, 1)
        query = linear("source_attention.query", x)
        return linear("source_attention.out", _attention(spec, query, key, value, watch=watch))

    def feed_forward(x):
        activation = _ACTIVATIONS[spec.activation]
        if spec.gated_feed_forward:
            return linear("down", activation(linear("gate", x)) * linear("up", x))
        return linear("down", activation(linear("up", x)))

    def residual(name, sublayer, x):
        norm = f"{stack}.{index}.around_{name}.norm"
        if spec.norm == "pre":
            return x + sublayer(_norm(spec, weights, norm, x))
        if spec.norm == "sandwich":
            output_norm = f"{stack}.{index}.around_{name}.output_norm"
            return x + _norm(spec, weights, output_norm, sublayer(_norm(spec, weights, norm, x)))
        return _norm(spec, weights, norm, x + sublayer(x))

    x = residual("attention", self_attention, x)
    if encoded is not None:
        x = residual("source", cross_attention, x)
    return residual("feed_forward", feed_forward, x)


def _transformer(spec, weights, x, y, watch):
    def run(stack, layers, x, encoded):
        if spec.scale_embedding:
            x = x * math.sqrt(spec.width)
        if spec.positions in ("fairseq", "marian"):
            x = x + _sinusoids(spec, len(x))
        for index in range(layers):
            x = _layer(spec, weights, stack, index, x, encoded, watch)
        return _norm(spec, weights, f"{stack}_norm", x) if spec.norm != "post" else x

    if spec.arch == "decoder_only":
        return run("decoder", spec.decoder_layers, torch.cat([x, y]), None)[len(x) :]
    y = run("decoder", spec.decoder_layers, y, run("encoder", spec.encoder_layers, x, None))
    return y / math.sqrt(spec.width) if spec.scale_output else y


def _lstm(spec, weights, x, y):
    def run(name, inputs, hidden, cell):
        outputs = []
        for row in inputs:
            gates = weights[f"{name}.weight_ih_l0"] @ row + weights[f"{name}.weight_hh_l0"] @ hidden
            i, f, g, o = (gates + weights[f"{name}.bias_ih_l0"] + weights[f"{name}.bias_hh_l0"]).chunk(4)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            hidden = o.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs), hidden, cell

    for layer in range(spec.encoder_layers):
        x, hidden, cell = run(f"encoder.{layer}", x, x.new_zeros(spec.width), x.new_zeros(spec.width))
        y, _, _ = run(f"decoder.{layer}", y, hidden, cell)
    return y


def logits(spec, weights, source, target, watch=None):
    """[len(target) + 1, vocabulary]: the logits for each target token and for the end. `watch` sees cross-attention."""
    tokens = spec.tokens
    source_ids = [*tokens.source_prefix, *(source[::-1] if spec.reverse_source else source), *tokens.source_suffix]
    target_ids = [tokens.decoder_start, *tokens.forced_prefix, *target]
    target_embedding = weights["source_embedding" if spec.tie in ("all", "inputs") else "target_embedding"]
    padding_idx = tokens.pad if spec.zero_pad_embedding else None
    x = F.embedding(torch.tensor(source_ids), weights["source_embedding"], padding_idx)
    y = F.embedding(torch.tensor(target_ids), target_embedding, padding_idx)
    hidden = _lstm(spec, weights, x, y) if spec.arch == "lstm" else _transformer(spec, weights, x, y, watch)
    hidden = hidden[len(tokens.forced_prefix) :]

    output = target_embedding if spec.tie in ("all", "target") else weights["output"]
    if spec.zero_pad_embedding and output is target_embedding:
        output = output.index_fill(0, torch.tensor(tokens.pad), 0)
    scores = hidden @ output.T + (weights["output_bias"] if spec.output_bias else 0)
    return spec.logit_soft_cap * torch.tanh(scores / spec.logit_soft_cap) if spec.logit_soft_cap else scores


def _alignment_loss(spec, weights, source, target, alignment):
    """The mean over the first half of each layer's heads. `alignment` is that of this one pair."""
    terms = []

    def watch(head, log_attention):
        if head < max(1, spec.heads // 2):
            log_attention = log_attention[len(spec.tokens.forced_prefix) :, len(spec.tokens.source_prefix) :]
            if spec.reverse_source:
                log_attention = log_attention[:, [*reversed(range(len(source))), len(source)]]
            aligned = log_attention.gather(1, torch.from_numpy(alignment.places.values))
            terms.append(-(aligned * torch.from_numpy(alignment.weights.values)).sum())

    logits(spec, weights, source, target, watch)
    return sum(terms) / len(terms)


def _cross_entropy(scores, labels, smoothing, candidates):
    if candidates is None:
        return F.cross_entropy(scores, labels, reduction="sum", label_smoothing=smoothing)
    sampled, own = scores[:, candidates.ids], scores[range(len(labels)), labels]
    log_sums = (sampled + torch.from_numpy(candidates.corrections)).logsumexp(1)
    return (log_sums - (1 - smoothing) * own - smoothing * sampled.mean(1)).sum()


def _muon(matrix, momentum, learning_rate, settings):
    decay = settings.muon_momentum
    momentum.mul_(decay).add_(matrix.grad, alpha=1 - decay)
    x = (1 - decay) * matrix.grad + decay * momentum
    x = x / (x.norm() if settings.muon_iterations >= 5 else torch.linalg.svdvals(x).norm(8))
    for _ in range(settings.muon_iterations):
        x = 3.4445 * x - 4.7750 * (x @ x.T) @ x + 2.0315 * (x @ x.T) @ (x @ x.T) @ x
    matrix.data -= learning_rate * 0.2 * math.sqrt(max(matrix.shape)) * x


def train(spec, settings, weights, batches, learning_rate):
    """Yield the loss, the gradient's norm, the clipped gradients and the new weights of each step.

    A frozen weight's gradient is zero.
    """
    weights = {name: x.detach().clone() for name, x in weights.items()}
    frozen = {name for pattern in spec.frozen for name in fnmatch.filter(weights, pattern)}
    trained = {name: x.requires_grad_() for name, x in weights.items() if name not in frozen}
    kind = settings.optimizer.kind
    hidden = {name: x for name, x in trained.items() if x.dim() == 2 and "." in name}
    momenta = {name: torch.zeros_like(x) for name, x in hidden.items() if kind == "muon"}
    rest = [x for name, x in trained.items() if name not in momenta]
    optimizer = (
        torch.optim.SGD(rest, learning_rate)
        if kind == "sgd"
        else torch.optim.Adam(rest, learning_rate, (0.9, 0.98), 1e-9)
    )
    for batch in batches:
        total = guidance = 0
        for row, (source, target) in enumerate(zip(batch.source.tolist(), batch.target.tolist(), strict=True)):
            weight = batch.weights[row]
            if batch.alignment:
                guidance += weight * _alignment_loss(spec, weights, source, target, batch.alignment.take([row]))
            scores, labels = logits(spec, weights, source, target), torch.tensor([*target, spec.tokens.eos])
            total += weight * _cross_entropy(scores, labels, settings.label_smoothing, batch.candidates)
        ((total + guidance) / (batch.tokens if settings.normalize_by == "tokens" else len(batch))).backward()
        norm = math.sqrt(sum(float(x.grad.square().sum()) for x in trained.values()))
        for x in trained.values():
            x.grad *= min(1, settings.clip_norm / norm)
        gradients = {name: torch.zeros_like(x) if name in frozen else x.grad.clone() for name, x in weights.items()}
        for x in hidden.values():
            x.data *= 1 - learning_rate * settings.optimizer.weight_decay
        optimizer.step()
        for name, momentum in momenta.items():
            _muon(weights[name], momentum, learning_rate, settings.optimizer)
        for x in trained.values():
            x.grad = None
        yield total.item() / batch.tokens, norm, gradients, {name: x.detach().clone() for name, x in weights.items()}
