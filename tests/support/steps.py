"""Steps for a backend to take, and how its answers are compared with another's."""

import numpy as np

from vitag_engines.agreement import fixed_inputs
from vitag_engines.signature import NEW


def steps_of(count):
    """Inputs with no state, in which tracks and phones come and go, and some tracks wait."""
    rng, before = np.random.default_rng(0), (0, 0)
    for _ in range(count):
        tracks, phones = rng.integers(30, 40, 2).tolist()
        sizes = tracks + rng.choice([0, 5]), phones
        track_from, phone_from = (
            np.where(np.arange(now) < then, np.arange(now)[::-1] % max(then, 1), NEW)
            for now, then in zip(sizes, before, strict=True)
        )
        inputs = fixed_inputs(tracks, phones)
        yield inputs._replace(track_from=np.float32(track_from), phone_from=np.float32(phone_from))
        before = sizes


def assert_same(found, expected):
    for tensor, wanted in zip(found, expected, strict=True):
        tensor = getattr(tensor, "checkpoint", tensor)
        np.testing.assert_allclose(tensor, wanted, rtol=1e-4, atol=1e-4, equal_nan=False)
