"""The numbers that drive the kernels. Every kind of BP is legs of message passing with memory."""

from __future__ import annotations

from typing import NamedTuple

from shotmill.decoding.settings import Bp, MinSum, Relay


class OsdSweep(NamedTuple):
    """What OSD tries beyond its first solution. OSD-0 tries nothing.

    Attributes:
        variables: Each of so many of the likeliest, unless it is a pivot, is tried alone.
        order: The first so many of those are also tried in pairs.
    """

    variables: int
    order: int

    @classmethod
    def of(cls, stage: Bp, variables: int) -> OsdSweep:
        most = min(stage.osd_faults or variables, variables)
        return cls(most, stage.osd_order) if stage.osd_order else cls(0, 0)


class Schedule(NamedTuple):
    """Min-sum and sum-product are one leg with no memory."""

    first_iterations: int
    early_exit: bool
    sum_product: bool = False
    scale: float = 1.0
    adaptive_scale: bool = False
    memory: bool = False
    gamma0: float = 0.0
    gamma_min: float = 0.0
    gamma_span: float = 0.0
    legs: int = 0
    leg_iterations: int = 0
    solutions: int = 1
    quorum: int = 1  # the solutions that a shot needs to count as converged
    # Each shot brings its priors. A leg's first messages to the checks are still the graph's.
    own_priors: bool = False
    # Each leg begins with an iteration in which the checks are silent. That replaces the graph's
    # first messages by the shot's own. It is not counted, and cannot end the leg.
    silent_start: bool = False

    @classmethod
    def of(cls, stage: Bp) -> Schedule:
        if isinstance(stage, Relay):
            return cls(
                stage.first_iterations,
                stage.early_exit,
                scale=stage.scale,
                memory=True,
                gamma0=stage.gamma0,
                gamma_min=stage.gamma_min,
                gamma_span=stage.gamma_max - stage.gamma_min,
                legs=stage.legs,
                leg_iterations=stage.leg_iterations,
                solutions=stage.solutions,
                quorum=stage.min_solutions,
            )
        plain = cls(stage.max_iterations, stage.early_exit)
        if not isinstance(stage, MinSum):
            return plain._replace(sum_product=True)
        if stage.scale == "adaptive":
            return plain._replace(adaptive_scale=True)
        return plain._replace(scale=stage.scale)
