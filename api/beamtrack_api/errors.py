"""The error that every expected failure raises, and the kinds of it that a robot tells apart."""


class BeamtrackError(Exception):
    """Bad input or an unusable setup. The message is one line: the value, the cause, the remedy."""


class UnreachableError(BeamtrackError):
    """The service does not answer. It may be restarting."""


class UnknownStationError(BeamtrackError):
    """The service has not heard this station, or not lately."""


class WrongOriginError(BeamtrackError):
    """The service's positions come from another source than this client takes."""
