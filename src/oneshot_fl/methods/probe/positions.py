"""The units after which the probes look. Apart, so that changing them retrains no client."""

PROBED = (0, 1, 2, 3, 5, 7, 8)
