"""Two decoders on the same shots, for the scripts beside this one."""

import numpy as np

from shotmill.analysis.paired_errors import PairedErrors

MOST_SHOTS = 20_000_000


def compare(ours, theirs, errors, seed):
    """McNemar's exact test at 1%, in words. Shots are added until `theirs` has enough errors."""
    sampler = ours.model.circuit.compile_detector_sampler(seed=seed)
    failed, shots = np.zeros((2, 0), bool), errors
    while (seen := failed[1].sum()) < errors and failed.shape[1] < MOST_SHOTS:
        if failed.size:
            shots = int(failed.shape[1] * min(10, 1.1 * errors / (seen + 1) - 1))
        events, truth = sampler.sample(shots, separate_observables=True, bit_packed=True)
        predictions = [each.decode(events, bit_packed=True).observables for each in (ours, theirs)]
        failed = np.hstack([failed, (np.array(predictions) != truth).any(axis=2)])
    first, second = failed
    chance = PairedErrors.of(first, second).p_worse
    return (
        f"{first.sum()} and {second.sum()} errors in {len(first):,}; "
        f"P={chance:.2g}, {'no worse' if chance > 0.01 else 'WORSE'}"
    )
