"""How a channel differs from the day of training, in its sectors' gains and its router's aim."""

from typing import NamedTuple, Self

import numpy as np

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.models.tracker.likelihood import AIMS, Fit, Sweep

LIMIT = 3.0
"""dB: the most that one sweep counts for, since it may be blocked or spoilt."""
BLOCKED = -9.0
"""dB: a direct ray this much too weak says nothing of the router's aim."""
GAIN_SWEEPS, AIM_SWEEPS = 400, 500
"""How many sweeps each remembers."""
UNMOVED = len(AIMS) // 2
_AIM_PRIOR = -np.abs(AIMS) / np.radians(3) + 1.0 * (AIMS == 0)
PRIOR_SWEEPS, PRIOR_EXCESS = 20, 2.0
"""Until about so many sweeps say otherwise, the direct ray may vary by so many dB2 more."""


class Drift(NamedTuple):
    gains: Singles
    """(sectors,) dB by which SNRs exceed those of training."""
    sums: Floats
    """(2, AIMS) For each aim, the sums of the direct ray's excess in dB and of its square."""
    learnt: int = 0
    aimed: float = 0.0
    """The weight of the sweeps in `sums`."""
    aim: int = UNMOVED
    excess: float = PRIOR_EXCESS
    """dB2 by which the direct ray varies more than it did in training, at that aim."""

    @classmethod
    def none(cls, sectors: int) -> Self:
        return cls(np.zeros(sectors, dtype=np.float32), np.zeros((2, len(AIMS))))

    def undone(self, channel: int, snr: Singles) -> Sweep:
        heard = (~np.isnan(snr)).nonzero()[0]
        return Sweep(
            channel, heard, (snr - self.gains)[heard].clip(-1e4, 1e4), self.aim, self.excess
        )

    def with_gains(self, sweep: Sweep, fit: Fit, best: int, *, by_sector: bool) -> Self:
        # Quick at first, as a running mean is, and then forgetting at a steady rate.
        rate = 1 / min(self.learnt + PRIOR_SWEEPS, GAIN_SWEEPS)
        gains = self.gains + rate * min(max(fit.level.item(best), -LIMIT), LIMIT)
        if by_sector:
            gains[sweep.heard] += rate * fit.residual[best].clip(-LIMIT, LIMIT)
        return self._replace(gains=gains, learnt=self.learnt + 1)

    def with_aim(self, direct: float, expected: Singles, fading: float) -> Self:
        """`direct` is the ray's gain over `expected[self.aim]`; `fading` its trained variance."""
        if direct < BLOCKED:
            return self
        excess = (direct + self.gains.mean() + expected[self.aim]) - expected
        keep = 1 - 1 / AIM_SWEEPS
        sums, count = keep * self.sums + (excess, excess * excess), keep * self.aimed + 1
        squares = sums[1] - sums[0] ** 2 / count
        aim = int((_AIM_PRIOR - squares / (4 * (fading + self.excess))).argmax())
        more = (squares[aim] - fading * count + PRIOR_SWEEPS * PRIOR_EXCESS) / (
            count + PRIOR_SWEEPS
        )
        return self._replace(sums=sums, aimed=count, aim=aim, excess=max(float(more), 0.0))
