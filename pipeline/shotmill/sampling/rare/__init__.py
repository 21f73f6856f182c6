"""Estimating error rates that are too low to count, by thinning failed shots.

Faults are a Poisson process of *hits*. Multiplying every intensity by a *scale* raises the noise,
while the decoder stays the model's own. A failed shot at a high scale is a *root*. From each root
we go down a *ladder* of scales to 1, and keep only the shots that still fail.
"""
