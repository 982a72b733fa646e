"""How well each router's sweeps have fitted the field lately, and how their gains have drifted."""

from math import log

import numpy as np

from beamtrack_collector.records import Singles
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.field.interface import Fit, Sweep

DRIFT_LIMIT = 3.0
"""dB: the most that one sweep counts for, since it may be blocked or spoilt."""
FIRST_SWEEPS, DRIFT_SWEEPS = 20, 400
"""The drift is a running mean. It begins with so many sweeps of none, and remembers so many."""
SUSPECT_DOUBT, MOST_DOUBT, MAX_SUSPECTS = 2.0, 20.0, 3
LASTING_SHARE = 0.5
RECOVERED = 60.0
"""The log evidence by which a router that was set aside earns its way back."""
MISFIT_SWEEPS, LASTING_SWEEPS, MOST_MISFIT = 25, 100, 2.0
FIRST_MISFIT_SWEEPS = 2
"""The recent misfit begins as if so many sweeps had fitted."""
GAIN_SWEEPS, GAIN_LIMITS = 40, (-3.0, 8.0)
SILENT_SECONDS = 45.0


class Routers:
    def __init__(self, inputs: Inputs, time: float) -> None:
        count = len(inputs.routers)
        self._router_of = inputs.router_of
        self._drift = np.zeros((len(inputs.channels), len(inputs.sectors)), dtype=np.float32)
        self._learnt = [0] * len(inputs.channels)
        self.heard = [time] * count
        """When each was last heard."""
        self.doubt = [0.0] * count
        """The cumulative sum of the log evidence against each."""
        self.misfit = [0.0] * count
        """The recent mean of the logarithm of `Fit.misfit`."""
        self._credit, self._judged = [0.0] * count, [0] * count
        self.lasting_misfit = [0.0] * count
        """The same over minutes of driving."""
        self.gain = 0.0
        """The recent mean of the log evidence that a sweep gave the tracked pose."""

    def hear(self, channel: int, snr: Singles, time: float) -> Sweep:
        self.heard[self._router_of[channel]] = time
        return Sweep(channel, snr, self._drift[channel])

    def heard_lately(self, now: float) -> list[int]:
        return [router for router, time in enumerate(self.heard) if now - time <= SILENT_SECONDS]

    def judge(
        self, sweep: Sweep, fit: Fit, best: int, gain: float, worth: float, *, learn: bool
    ) -> None:
        """`gain` is the log evidence for the tracked pose, whose best particle is `best`."""
        router = self._router_of[sweep.channel]
        self.doubt[router] = min(max(self.doubt[router] - gain, 0.0), MOST_DOUBT)
        credit = self._credit[router] + gain
        self._credit[router] = max(credit, 0.0) if self.doubt[router] < SUSPECT_DOUBT else 0.0
        misfit = min(log(fit.misfit.item(best)), MOST_MISFIT)
        self._judged[router] += 1
        bounded = min(max(gain, GAIN_LIMITS[0]), GAIN_LIMITS[1])
        self.gain += (bounded - self.gain) / min(sum(self._judged), GAIN_SWEEPS)
        recent = min(FIRST_MISFIT_SWEEPS + self._judged[router], MISFIT_SWEEPS)
        self.misfit[router] += (misfit - self.misfit[router]) * worth / recent
        self.lasting_misfit[router] += (
            (misfit - self.lasting_misfit[router]) * worth / LASTING_SWEEPS
        )
        if learn and gain > -1:
            self._learnt[sweep.channel] += 1
            remembered = min(self._learnt[sweep.channel] + FIRST_SWEEPS, DRIFT_SWEEPS)
            excess = np.minimum(np.maximum(fit.excess, -DRIFT_LIMIT), DRIFT_LIMIT)
            self._drift[sweep.channel] += excess * (worth / remembered)

    def strain(self, router: int, limit: float) -> float:
        """Above 1, its sweeps fit much worse than in training, for a while or a little for long."""
        return max(
            self.misfit[router] / limit, self.lasting_misfit[router] / (LASTING_SHARE * limit)
        )

    def has_recovered(self, router: int) -> bool:
        return self._credit[router] > RECOVERED

    def suspects(self, ignored: frozenset[int]) -> list[int]:
        """The most doubted routers that could be set aside while another is left."""
        others = [router for router in range(len(self.doubt)) if router not in ignored]
        doubted = sorted(
            (r for r in others if self.doubt[r] > SUSPECT_DOUBT), key=lambda r: -self.doubt[r]
        )
        return doubted[:MAX_SUSPECTS] if len(others) > 1 else []
