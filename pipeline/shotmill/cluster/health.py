"""What a run has learnt about one worker. It is kept when the worker is restarted."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10.0, 600.0
_MOST_UNEXPLAINED_JOBS = 3


@dataclass(eq=False)
class WorkerHealth:
    """A failure is *unexplained* until it is known whether the worker or the task is at fault.

    Attributes:
        failing: Whether its last task failed. It then holds one task at a time, so that the next
            death can be traced to that task.
        unexplained: For each job, how many of the worker's failures are unexplained.
        last_success: When it last finished a task, by `time.monotonic`.
        last_seen: When it was last among the pool's workers.
        reported_slow: Whether the user has been told that it is slow to answer.
    """

    failing: bool = False
    unexplained: Counter[str] = field(default_factory=Counter)
    last_success: float = -math.inf
    last_seen: float = -math.inf
    reported_slow: bool = False
    _pause: float = 0.0
    _paused_until: float = -math.inf

    @property
    def is_set_aside(self) -> bool:
        return time.monotonic() < self._paused_until

    def may_start(self, job: str) -> bool:
        """A broken worker fails quickly, and would otherwise take every new task."""
        return job not in self.unexplained and len(self.unexplained) < _MOST_UNEXPLAINED_JOBS

    def succeed(self) -> None:
        self.failing, self.last_success = False, time.monotonic()
        self._pause, self._paused_until = 0.0, -math.inf

    def set_aside(self) -> bool:
        """Give it no new tasks for a while, and for twice as long each time that it fails again.
        Returns whether this is the first time since it last worked."""
        first = not self._pause
        if not self.is_set_aside:
            self._pause = min(2 * self._pause or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            self._paused_until = time.monotonic() + self._pause
        return first
