"""The position service. Nothing is imported here, so that a client can load `answers` alone."""
