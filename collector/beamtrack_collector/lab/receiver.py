"""What a Talon logs of a sweep that reaches it, and when a collector reads that."""

import numpy as np

from beamtrack_collector.records import Floats, Singles

SENSITIVITY_DB = -2.0
"""The SNR at which half the frames are decoded."""
MAX_DECODED_SHARE = 0.95
FADING_SIGMA_DB = 1.0
"""Common to the frames of a sweep."""
FRAME_SIGMA_DB = 0.8
CUT_SHORT_SHARE = 0.1
"""Of the sweeps. Each is interrupted by a station that the sender cannot hear."""
MAX_SNR_DB = 60
STEPS_PER_DB = 16
POLL_SECONDS, READ_SECONDS = 0.05, 0.005


def measure(snr: Singles, rng: np.random.Generator) -> Singles:
    """Add fading and noise, round as the chip does, and miss frames."""
    count, sectors = snr.shape
    snr += FADING_SIGMA_DB * rng.standard_normal((count, 1), np.float32)
    snr += FRAME_SIGMA_DB * rng.standard_normal(snr.shape, np.float32)
    decoded = MAX_DECODED_SHARE / (1 + np.exp(SENSITIVITY_DB - snr))
    sent = np.where(rng.random(count) < CUT_SHORT_SHARE, rng.integers(1, sectors, count), sectors)
    heard = (rng.random(snr.shape, np.float32) < decoded) & (np.arange(sectors) < sent[:, None])
    rounded = np.rint(np.minimum(snr, MAX_SNR_DB) * STEPS_PER_DB) / STEPS_PER_DB
    return np.where(heard, rounded, np.float32(np.nan))


def poll_delay(time: Floats) -> Floats:
    """The wait until a collector's next read of the router has come back."""
    return READ_SECONDS + -time % POLL_SECONDS
