"""The lock of a store in S3, which no operating system releases when its holder is killed.

So the holder rewrites the lock every second, and a run that sees it stand still for
`TAKEOVER_SECONDS` takes it over. No two hosts' clocks are compared. Each write of the lock is
conditional on its last content, so of two runs that try at once, one fails.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from shotmill.errors import ShotmillError
from shotmill.store.s3_objects import Object, Objects
from shotmill.store.snapshot import LOCK

TAKEOVER_SECONDS = 15.0
_RENEWALS = 15  # in that time
_TRUSTED_SHARE = 1 / 3  # of that time, after a renewal. The rest is for writes that are under way.
_FREE = b"free"


class Lease:
    """Making one takes the lock. Call `confirm` before each write, and `release` at the end."""

    def __init__(self, objects: Objects, notify: Callable[[str], object]) -> None:
        self._objects, self._mutex, self._ended = objects, threading.Lock(), threading.Event()
        self._holder = f"process {os.getpid()} on {socket.gethostname()}\n{uuid.uuid4()}\n".encode()
        self._renewed = 0.0
        found = self._await_free(notify)
        self._etag = found.etag if found else None
        if not self._renew():
            raise self._busy(objects.get(LOCK))
        if objects.put(LOCK, _FREE, None) or objects.put(LOCK, _FREE, f'"{"0" * 32}"'):
            raise ShotmillError(
                f"the server of {objects.url} ignores If-Match or If-None-Match on writes, so two "
                "runs could not be kept apart. Upgrade it, or run into a folder and upload that."
            )
        self._thread = threading.Thread(target=self._keep, name="s3-lease", daemon=True)
        self._thread.start()

    def confirm(self) -> None:
        """Raise unless the lock is still ours. It may not be if this process was suspended."""
        with self._mutex:
            # Unlike `time.monotonic`, this clock goes on while the machine sleeps.
            fresh = 0 <= time.time() - self._renewed < _TRUSTED_SHARE * TAKEOVER_SECONDS
            if not fresh and not self._renew():
                raise self.lost()

    def release(self) -> None:
        self._ended.set()
        self._thread.join()
        with suppress(ShotmillError):  # It will then lapse.
            self._objects.put(LOCK, _FREE, self._etag)

    def lost(self) -> ShotmillError:
        return ShotmillError(
            f"another run or program has begun to write to {self._objects.url}, so this run has "
            "stopped. What it finished is stored."
        )

    def _await_free(self, notify: Callable[[str], object]) -> Object | None:
        first = self._objects.get(LOCK)
        for waited in range(_RENEWALS):
            if first is None or first.content == _FREE:
                break
            if waited == _RENEWALS // 5:
                notify(f"The last run into {self._objects.url} seems dead. Waiting for its lock.")
            time.sleep(TAKEOVER_SECONDS / _RENEWALS)
            if (now := self._objects.get(LOCK)) and now != first and now.content != _FREE:
                raise self._busy(now)
            first = now
        return first

    def _keep(self) -> None:
        while not self._ended.wait(TAKEOVER_SECONDS / _RENEWALS):
            with self._mutex, suppress(ShotmillError):  # `confirm` reports a lasting fault.
                if not self._renew():
                    return

    def _renew(self) -> bool:
        began, content = time.time(), self._holder + uuid.uuid4().hex.encode()
        etag = self._objects.put(LOCK, content, self._etag)
        # An earlier renewal may have arrived, though its answer did not.
        if not etag and (found := self._objects.get(LOCK)) and self._holder in found.content:
            etag = self._objects.put(LOCK, content, found.etag)
        self._etag, self._renewed = (etag, began) if etag else (self._etag, 0.0)
        return bool(etag)

    def _busy(self, lock: Object | None) -> ShotmillError:
        holder = lock.content.partition(b"\n")[0][:200].decode(errors="replace") if lock else ""
        return ShotmillError(
            f"{self._objects.url} is being written by another run ({holder}). Wait for it, or "
            "choose another store."
        )
