"""Rotations as (n, 4) quaternions in the order of ROS: x, y, z, w."""

import numpy as np

from beamtrack_collector.records import Floats


def normalised(quaternions: Floats) -> Floats:
    """Unit quaternions; NaN for one that is all zeros, as an unset message has."""
    length = np.hypot.reduce(quaternions, axis=1, keepdims=True)
    usable = (length > 1e-6) & (length < np.inf)
    unit: Floats = np.divide(quaternions, length, np.full_like(quaternions, np.nan), where=usable)
    return unit


def yaw_of(quaternions: Floats) -> Floats:
    x, y, z, w = normalised(quaternions).T
    return np.asarray(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))


def from_yaw(yaw: Floats) -> Floats:
    """Turns about the vertical axis; no turn where the yaw is unknown."""
    half = np.nan_to_num(yaw) / 2
    return np.column_stack([np.zeros((len(yaw), 2)), np.sin(half), np.cos(half)])


def inverse(quaternions: Floats) -> Floats:
    """Of unit quaternions."""
    return np.hstack([-quaternions[:, :3], quaternions[:, 3:]])


def multiply(first: Floats, second: Floats) -> Floats:
    u, a, v, b = first[:, :3], first[:, 3:], second[:, :3], second[:, 3:]
    return np.hstack([a * v + b * u + np.cross(u, v), a * b - (u * v).sum(axis=1, keepdims=True)])


def rotate(quaternions: Floats, vectors: Floats) -> Floats:
    twice = 2 * np.cross(quaternions[:, :3], vectors)
    return vectors + quaternions[:, 3:] * twice + np.cross(quaternions[:, :3], twice)


def slerp(first: Floats, second: Floats, share: Floats) -> Floats:
    """Turn `share` of the short way from each of `first` to each of `second`."""
    cosine = (first * second).sum(axis=1)
    # The usual weights sin(share * angle), written with sinc so that they hold at an angle of 0.
    angle = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    first_weight = (1 - share) * np.sinc((1 - share) * angle)
    second_weight = np.copysign(share * np.sinc(share * angle), cosine)
    return normalised(first_weight[:, None] * first + second_weight[:, None] * second)
