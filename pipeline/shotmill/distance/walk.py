"""A random walk among the logical errors of one region, in which each step is a shot to decode.

The decoder's model has a detector for each observable, and one more, which alone fires. Two spare
faults on each observable's detector let a shot's priors choose any sum of observables: one leaves
that observable free, and the other passes it on to the last detector. So every solution is a
logical error that flips the chosen sum, and one decoder serves for all the sums.

A *walker* holds one logical error. Its next shot makes the faults near that error likelier, forbids
one of its own, and jitters the rest. It takes the answer if that is no heavier, and starts afresh
once it has stopped improving.
"""

import time

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, logit

from shotmill.bit_matrices import BitMatrix, from_entries, product
from shotmill.decoding.decoder import Decoder
from shotmill.decoding.devices import BackendChoice
from shotmill.decoding.settings import MinSum
from shotmill.problems.model import Model
from shotmill.problems.parts import without_empty_rows

Indices = NDArray[np.int64]

_SETTINGS = MinSum(max_iterations=10, scale=0.9, osd_order=10)
_PRIOR = 0.01
_JITTER = 0.5  # the most by which a fault's weight is changed, as a share of it
_DISCOUNT = 0.9  # the share of its weight that a fault loses if the walker has all its detectors
_PATIENCE = 15  # steps
_FIRST_WALKERS, _MOST_PRIORS = 8, 20_000_000
_STEP_SECONDS = 0.05  # The walkers are doubled until a step takes so long.
_NOTHING = np.iinfo(np.int64).max  # the weight of a walker that holds no error

_LOG_ODDS = (logit(_PRIOR) * np.linspace(1 - _JITTER, 1 + _JITTER, 256)).astype(np.float32)


class Walk:
    """The walkers of one region.

    Attributes:
        lightest: The lightest logical error so far, as the model's faults, or else none.
        seconds: The time of all the steps but the first, which also compiles the decoder.
    """

    def __init__(
        self,
        model: Model,
        faults: Indices,
        rng: np.random.Generator,
        backend: BackendChoice,
        threads: int | None,
    ) -> None:
        self._faults, self._rng = faults, rng
        self._checks = without_empty_rows(model.checks[:, faults])[0]
        self._observables = without_empty_rows(model.observables[:, faults])[0]
        count = self._observables.shape[0]
        spare, last = sparse.eye_array(count, dtype=np.uint8), np.ones((1, count), np.uint8)
        blocks = [[self._checks, None, None], [self._observables, spare, spare], [None, None, last]]
        forced = Model.from_matrices(sparse.block_array(blocks), _PRIOR)
        self._decoder = Decoder(forced, _SETTINGS, backend=backend, threads=threads)

        self._errors = BitMatrix((len(faults), _FIRST_WALKERS), dtype=np.uint8)  # a column each
        self._ages = np.zeros(_FIRST_WALKERS, np.int64)
        self.lightest, self.seconds, self._steps = faults[:0], 0.0, 0

    def step(self) -> None:
        started, model = time.perf_counter(), self._decoder.model
        events = np.zeros((len(self._ages), model.num_detectors), np.bool_)
        events[:, -1] = True
        result = self._decoder.decode(events, priors=self._priors(), corrections=True)
        assert result.corrections is not None
        walkers, faults = np.nonzero(result.corrections[:, : len(self._faults)])
        self._take(from_entries(faults, walkers, self._errors.shape))

        seconds = time.perf_counter() - started
        self.seconds += seconds if self._steps else 0
        self._steps += 1
        if seconds < _STEP_SECONDS and 2 * len(events) * model.num_faults <= _MOST_PRIORS:
            self._errors.resize(len(self._faults), 2 * len(events))
            self._ages = np.pad(self._ages, (0, len(events)))

    def _priors(self) -> NDArray[np.float32]:
        rng, errors, (faults, walkers) = self._rng, self._errors, self._errors.shape
        levels = rng.integers(256, size=(walkers, self._decoder.model.num_faults), dtype=np.uint8)
        priors: NDArray[np.float32] = expit(_LOG_ODDS)[levels]

        touched = self._checks.astype(np.bool_) @ errors.astype(np.bool_)
        near = (self._checks.T.astype(np.float32) @ touched).tocoo()
        shares = near.data / np.diff(self._checks.indptr)[near.row]
        places = near.col, near.row
        priors[places] = expit(_LOG_ODDS[levels[places]] * (1 - _DISCOUNT * shares))
        holding = np.flatnonzero(weights := np.diff(errors.indptr))
        priors[holding, errors.indices[errors.indptr[holding] + rng.integers(weights[holding])]] = 0

        is_chosen = self._sums()
        priors[:, faults:] = 0.5 * np.hstack([~is_chosen, is_chosen])
        return priors

    def _sums(self) -> NDArray[np.bool_]:
        """For each walker, a random sum of observables that its error flips, if it holds one."""
        flipped = product(self._observables, self._errors).T.toarray() == 1
        flipped[~flipped.any(axis=1)] = True
        is_chosen: NDArray[np.bool_] = self._rng.random(flipped.shape) < 0.5
        even = np.flatnonzero((is_chosen & flipped).sum(axis=1) % 2 == 0)
        is_chosen[even, (self._rng.random(flipped.shape) + flipped).argmax(axis=1)[even]] ^= True
        return is_chosen

    def _take(self, answers: BitMatrix) -> None:
        """No answer is trusted until it has been multiplied out."""
        fired, flipped = (
            np.diff(product(m, answers).indptr) for m in (self._checks, self._observables)
        )
        weights = np.where((fired == 0) & (flipped > 0), np.diff(answers.indptr), _NOTHING)
        if weights[best := weights.argmin()] < (len(self.lightest) or _NOTHING):
            self.lightest = np.sort(self._faults[answers[:, [best]].indices])

        held = np.diff(self._errors.indptr).astype(np.int64)
        held[held == 0] = _NOTHING
        self._ages = np.where(weights < held, 0, self._ages + 1)
        walkers, empty = len(held), BitMatrix((len(self._faults), 1), dtype=np.uint8)
        choices = np.arange(walkers) + walkers * ((weights <= held) & (weights < _NOTHING))
        choices[self._ages > _PATIENCE] = -1
        self._errors = sparse.hstack([self._errors, answers, empty], "csc")[:, choices]
