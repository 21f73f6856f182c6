"""BP with localised statistics decoding (Hillmann et al., arXiv:2406.18655), from ldpc."""

from typing import Any

import numpy as np
from ldpc import BpLsdDecoder
from scipy.sparse import csr_matrix

from shotmill import Model


class BpLsd:
    def __init__(self, model: Model, **options: Any) -> None:
        checks, priors = csr_matrix(model.checks), model.priors.tolist()
        self.decoder = BpLsdDecoder(checks, error_channel=priors, **options)

    def decode(self, events: Any) -> dict[str, Any]:
        return {"corrections": [self.decoder.decode(shot) for shot in events.astype(np.uint8)]}
