"""Decode every pair of a circuit's faults with the default, and count the pairs that defeat it.

A wrong answer is no defeat if it is at least as likely as the pair itself.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import sparse

from shotmill import Decoder, Model
from shotmill.decoding import bits
from shotmill.decoding.bit_map import BitMap
from shotmill.decoding.devices import choose_backend, open_backend

PAIRS_AT_ONCE = 4_000_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("circuits", nargs="+", type=Path)
parser.add_argument("--every", type=int, default=1, help="take only every so many first faults")
arguments = parser.parse_args()
backend = open_backend(choose_backend("auto"))
xp = backend.xp

for path in arguments.circuits:
    model = Model.from_circuit(path)
    decoder, weights, faults = Decoder(model), np.log(1 / model.priors - 1), model.num_faults
    fire, flip = (BitMap(sparse.csc_array(m), backend) for m in (model.checks, model.observables))
    firsts, tried, wrong, defeats = np.arange(0, faults, arguments.every), 0, 0, 0
    for some in np.array_split(firsts, len(firsts) * faults // PAIRS_AT_ONCE + 1):
        rows, seconds = xp.nonzero(xp.asarray(some)[:, None] < xp.arange(faults))
        pairs = xp.column_stack([xp.asarray(some)[rows], seconds]).astype(np.uint32)
        events = bits.to_bytes(fire.at(pairs), model.num_detectors)
        truth = bits.to_bytes(flip.at(pairs), model.num_observables)
        failed = (decoder.decode(events, bit_packed=True).observables != truth).any(axis=1)
        found = decoder.decode(events[failed], bit_packed=True, corrections=True).corrections
        found = np.unpackbits(backend.to_host(found), axis=1, count=faults, bitorder="little")
        own = weights[backend.to_host(pairs[failed])].sum(axis=1)
        tried, wrong = tried + len(pairs), wrong + len(own)
        defeats += int((found @ weights > own + 1e-4).sum())
    print(f"{path.stem}: {tried:,} pairs, {wrong:,} wrong, {defeats:,} with a less likely answer")
