"""Stage II's parts: pseudo-labels, their falling threshold, and the mean teacher (eqs. 8–10)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from rs_losses import IGNORE


class Round(NamedTuple):
    """The arguments of `pseudo_labels` that change from round to round."""

    threshold: float
    lean: float


def rounds(first: Round, last: Round, count: int) -> list[Round]:
    """From `first` to `last`, in equal steps.

    >>> rounds(Round(0.75, 1.0), Round(0.5, 0.0), 3)[1]
    Round(threshold=0.625, lean=0.5)
    """
    shares = (number / max(1, count - 1) for number in range(count))
    return [Round(*(start + (end - start) * share for start, end in zip(first, last, strict=True))) for share in shares]


def pseudo_labels(
    probabilities: Tensor, valid: Tensor, threshold: float, *, lean: float = 0.0, background_lean: float = 0.0
) -> Tensor:
    """Labels (B, H, W) from building probabilities (B, 1, H, W), IGNORE where their confidence is under `threshold`.

    A network is less sure of buildings than of background in a strange place, so under one threshold the background
    takes over, round by round. `lean` moves the buildings' threshold that share of the way down to one half.
    After a blurred source the opposite happens: the ignored rim of each building is learnt as building, and swells.
    `background_lean` moves the background's threshold in the same way.

    >>> pseudo_labels(torch.tensor([[[[0.05, 0.3, 0.75, 0.95]]]]), torch.tensor(True), 0.9, lean=0.5).tolist()
    [[[0, 255, 1, 1]]]
    """
    is_building = probabilities[:, 0] >= threshold - lean * (threshold - 0.5)
    is_sure = is_building | (probabilities[:, 0] <= 1 - threshold + background_lean * (threshold - 0.5))
    return torch.where(is_sure & valid, is_building.to(torch.uint8), IGNORE)


def teacher_rate(step: int, rate: float) -> float:
    """The share of its weights that the teacher keeps. It rises to `rate`, or a short run would never move it.

    >>> [round(teacher_rate(step, 0.999), 3) for step in (0, 90, 100_000)]
    [0.0, 0.9, 0.999]
    """
    return min(rate, step / (step + 10))


@torch.no_grad()
def follow(teacher: nn.Module, student: nn.Module, rate: float) -> None:
    """teacher ← rate·teacher + (1 − rate)·student, batch-norm statistics included. What they share stays."""
    pairs = zip(*((*it.parameters(), *it.buffers()) for it in (teacher, student)), strict=True)
    own, theirs = zip(*(pair for pair in pairs if pair[0] is not pair[1] and pair[0].is_floating_point()), strict=True)
    get_ema_multi_avg_fn(rate)(own, theirs, None)
