"""A sinter decoder that predicts no flip, and discards shots with any of 8 detectors fired."""

import numpy as np
import sinter


class Wary(sinter.Decoder, sinter.CompiledDecoder):
    def compile_decoder_for_dem(self, *, dem):
        return self

    def decode_shots_bit_packed(self, *, bit_packed_detection_event_data):
        return bit_packed_detection_event_data[:, :1] * np.array([0, 1], np.uint8)


def decoders():
    return {"wary": Wary()}
