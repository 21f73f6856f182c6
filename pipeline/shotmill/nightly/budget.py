"""Sharing a night among the points of several sweeps."""

import heapq
import time
from collections.abc import Sequence

from shotmill.sweep.run import Run

_TURN_SECONDS = (0.2, 600.0)  # the least and the most


def share_time(runs: Sequence[Run], deadline: float) -> None:
    """Work on the runs' points in turns, until `deadline` on `time.monotonic`'s clock.

    Each turn gives all the workers to the unfinished point that has had the least time tonight,
    or, among equals, on earlier nights. So time that one point does not need goes evenly to the
    rest. Changing points has a small cost, so turns are long at first and shorten towards the end.
    """
    points = [(run, point) for run in runs for point in run.plan.points]
    queue = [(0.0, run.status(point).seconds, index) for index, (run, point) in enumerate(points)]
    heapq.heapify(queue)
    least, most = _TURN_SECONDS
    while queue and (began := time.monotonic()) < deadline:
        turn = min(max((deadline - began) / (2 * len(queue)), least), most)
        spent, earlier, index = heapq.heappop(queue)
        run, point = points[index]
        if not run.spend(point, turn).finished:
            heapq.heappush(queue, (spent + time.monotonic() - began, earlier, index))
