"""Sinter decoders with no fixed answer to every shot."""

import numpy as np
import sinter


class Wary(sinter.Decoder, sinter.CompiledDecoder):
    """It predicts no flip, and discards shots with any of 8 detectors fired."""

    def compile_decoder_for_dem(self, *, dem):
        return self

    def decode_shots_bit_packed(self, *, bit_packed_detection_event_data):
        return bit_packed_detection_event_data[:, :1] * np.array([0, 1], np.uint8)


class Guessing(Wary):
    def decode_shots_bit_packed(self, *, bit_packed_detection_event_data):
        shape = len(bit_packed_detection_event_data), 1
        return np.random.default_rng().integers(2, size=shape, dtype=np.uint8)


def decoders():
    return {"wary": Wary(), "guessing": Guessing()}
