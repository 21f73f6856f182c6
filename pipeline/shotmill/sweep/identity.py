"""A point's identity: a hash of everything that decides its counts."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from shotmill.decoding.description import identifying_fields

# Raise this whenever a change alters which shots are drawn or how any of them is decoded.
ALGORITHM_REVISION = 1
# And this, whenever a change alters only what the rare estimator makes of them.
RARE_REVISION = 3


def point_id(fingerprints: Sequence[str], settings: Any, seed: int) -> str:
    """`fingerprints` are those of the model and, for a baseline, of its DEM and its code."""
    facts = [ALGORITHM_REVISION, fingerprints, seed, settings.kind, identifying_fields(settings)]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
