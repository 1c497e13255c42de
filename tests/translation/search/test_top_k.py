import math

import pytest
import torch

from raynmt.translation.search.top_k import top_k


@pytest.mark.parametrize("k", [1, 5, 32, 200])
@pytest.mark.parametrize("columns", [300, 1024, 4000, 59_514])
def test_it_finds_what_torch_finds(columns, k):
    scores = torch.randn(6, columns, generator=torch.Generator().manual_seed(k), dtype=torch.float64)
    scores[0, -k:] += 10  # In the columns that are left over.
    scores[1, 7::128] += 10  # In one group.
    scores[2, 3:] = -math.inf
    best, found = top_k(scores, k)
    assert torch.equal(best.sort(descending=True).values, scores.topk(k).values)
    assert torch.equal(scores.gather(1, found), best)
    assert all(len(set(row)) == k for row in found.tolist())
