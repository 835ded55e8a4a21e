"""Figures from results, each with a 95% interval by the bootstrap over scenes, since windows are not independent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from msgspec import Struct
from numpy.random import Generator

from vitag_engines.signature import Floats
from vitag_tools.lab.evaluation.results import Counts, Result

Key = TypeVar("Key", bound=Hashable)
# Of the pairs claimed and those that are right, each [resamplings, falling thresholds] and a share of all to be found.
Summary = Callable[[Floats, Floats], Floats]

RESAMPLES = 2000


class Estimate(Struct):
    """In percent. One scene gives no interval."""

    value: float
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        return f"{self.value:.1f}" + (" ({:.1f} to {:.1f})".format(*self.interval) if self.interval else "")


def group(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def share(scenes: Sequence[Counts], part: str, whole: str) -> Estimate | None:
    """Pooled over the scenes. None where there is nothing to take a share of."""
    return _bootstrap([(counts.get(part, 0), counts.get(whole, 0)) for counts in scenes])


def pooled(results: Sequence[Result], part: str, whole: str) -> Estimate | None:
    return share([result.counts for result in results], part, whole)


def total(results: Sequence[Result], name: str) -> int:
    return round(sum(result.counts.get(name, 0) for result in results))


def idp(results: Sequence[Result], right: str = "rows_right") -> Estimate | None:
    """The mean of the scenes' own scores, as the paper reports it. A scene's repeats count as one scene."""
    scenes = group((result for result in results if result.counts.get("rows")), lambda result: result.scene)
    scores = [sum(r.counts.get(right, 0) for r in repeats) / total(repeats, "rows") for repeats in scenes.values()]
    return _bootstrap([(score, 1) for score in scores])


def first_match_s(results: Sequence[Result]) -> float | None:
    """The median, in which an appearance that is never matched counts as the longest. None if most are such."""
    delays_s = [np.inf if delay_s is None else delay_s for result in results for delay_s in result.delays_s]
    median_s = float(np.median(delays_s or [np.inf]))
    return round(median_s, 1) if np.isfinite(median_s) else None


def never_matched(results: Sequence[Result]) -> Estimate | None:
    return _bootstrap([(result.delays_s.count(None), len(result.delays_s)) for result in results])


def recall_at(precision: float) -> Summary:
    """The best recall of any threshold that reaches this precision."""
    return lambda pairs, right: np.where(100 * right >= precision * pairs, right, 0).max(axis=1)


def average_precision(pairs: Floats, right: Floats) -> Floats:
    """The area under the curve of precision against recall."""
    return (np.diff(right, prepend=0) * right / np.maximum(pairs, 1e-9)).sum(axis=1)


def over_thresholds(summary: Summary, results: Sequence[Result], less: Sequence[Result] = ()) -> Estimate | None:
    """A figure that no choice of threshold flatters, which sets bold and timid systems side by side.

    With `less` it is the difference from those results, and each resampling gives both the same scenes.
    """
    if not any(result.by_p for result in results) or not total(results, "holders"):
        return None
    rng = np.random.default_rng(0)
    scenes = _resamplings(rng, len({result.scene for result in results}))

    def figures(results: Sequence[Result]) -> Floats:
        return 100 * summary(*_curves(results, scenes))

    values = figures(results) - (figures(less) if less else 0)
    low, high = np.percentile(values[1:], [2.5, 97.5]).round(1).tolist()
    return Estimate(round(float(values[0]), 1), (low, high) if scenes.shape[1] > 1 else None)


def _resamplings(rng: Generator, count: int) -> Floats:
    """[1 + RESAMPLES, count]: how often each thing counts. In the first row each counts once."""
    return np.vstack([np.ones(count), rng.multinomial(count, [1 / count] * count, RESAMPLES)])


def _curves(results: Sequence[Result], times: Floats) -> tuple[Floats, Floats]:
    bands = sorted({0, *(band for result in results for band in result.by_p)}, reverse=True)
    pairs, right = (
        times @ np.cumsum([[result.by_p.get(band, {}).get(name, 0) for band in bands] for result in results], axis=1)
        for name in ("pairs", "right")
    )
    holders = np.maximum(times @ [result.counts.get("holders", 0) for result in results], 1)[:, None]
    return pairs / holders, right / holders


def _bootstrap(scenes: Sequence[tuple[float, float]]) -> Estimate | None:
    parts, wholes = np.array(scenes, float).reshape(-1, 2).T
    if not wholes.any():
        return None
    value = round(float(100 * parts.sum() / wholes.sum()), 1)
    if np.count_nonzero(wholes) == 1:
        return Estimate(value, None)
    draws = np.random.default_rng(0).integers(len(parts), size=(RESAMPLES, len(parts)))
    parts, wholes = parts[draws].sum(axis=1), wholes[draws].sum(axis=1)
    low, high = np.percentile(100 * parts[wholes > 0] / wholes[wholes > 0], [2.5, 97.5]).round(1).tolist()
    return Estimate(value, (low, high))
