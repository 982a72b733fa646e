"""The radio firmware that a Talon comes with."""

STOCK_VERSION = "5.2.0.18"
STOCK_SHA256 = "20adf15a26781e60426844b3abd37f4cdc1c3c0f50bcff6a6d1ad6cc3e533e9e"
"""Of the unpatched wil6210.fw, as Debian's firmware-atheros ships it."""
