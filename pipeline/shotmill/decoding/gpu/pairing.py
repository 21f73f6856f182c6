"""Launching `cuda/pairing.cu`."""

import numpy as np

from shotmill.decoding.bits import Array
from shotmill.decoding.cpu.pairing import NO_PLACE, UNREACHED, VISITED
from shotmill.decoding.gpu.layout import ceil_div
from shotmill.decoding.gpu.source import assemble
from shotmill.decoding.planar import FAR, LEFT, RIGHT, SIDES, PairingTables


def pairing_source() -> str:
    places = {"NO_PLACE": NO_PLACE, "UNREACHED": UNREACHED, "VISITED": VISITED}
    return assemble(
        "pairing.cu", {"FAR": FAR, "LEFT": LEFT, "RIGHT": RIGHT, "SIDES": SIDES} | places
    )


def pair_up(
    tables: PairingTables,
    events: Array,
    chosen: Array,
    room: int,
    most_gap: int,
    pairs: Array,
    threads: int,
) -> Array:
    """As `shotmill.decoding.cpu.pairing.pair_up`, which alone has a use for `threads`."""
    import cupy as cp  # The source must compile without it.

    from shotmill.decoding.gpu.launch import BLOCK, generic_kernel, row_stride, struct

    shots, chosen = len(chosen), cp.ascontiguousarray(chosen, np.int64)
    found, scratch = cp.zeros((shots, 3), np.int32), cp.empty((4, room, shots), np.int32)
    arguments = (
        struct(*tables, np.uint32(len(tables.flips)), np.uint32(tables.mask.size)),
        *(events, row_stride(events), chosen, np.int64(shots), np.int32(room), np.int32(most_gap)),
        *(scratch, pairs if pairs.size else np.uint64(0), found),
    )
    generic_kernel(pairing_source, "pair_up")((ceil_div(shots, BLOCK),), arguments, [pairs, found])
    return found
