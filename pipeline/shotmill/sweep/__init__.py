"""Sweeps: the spec, the points that it stands for, and the run that decodes them."""
