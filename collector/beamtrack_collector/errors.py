"""The error that every expected failure raises."""


class BeamtrackError(Exception):
    """Bad input or an unusable setup. The message is one line: the value, the cause, the remedy."""
