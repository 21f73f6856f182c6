"""A kernel's source as one text, with its constants in front, ready for NVRTC."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from shotmill.decoding.answers import WEIGHT_UNIT
from shotmill.decoding.moves import CUT_SHORT, SWEEP_STEP
from shotmill.decoding.settings import MAX_CONFIDENCE

Constants = Mapping[str, int | float | Sequence[int] | Sequence[float]]

OPTIONS = ("--std=c++20", "--device-as-default-execution-space")
UNOPTIMISED = ("--ptxas-options=-O0",)


def assemble(file: str | Path, constants: Constants) -> str:
    """`file` is a name in the folder `cuda`, or a whole path. Includes are pasted in, so that
    CuPy's disk cache sees every change to them."""
    declarations = [_declare(name, value) for name, value in constants.items()]
    return "\n".join([*declarations, _with_includes(file, set())])


def shots_source() -> str:
    return assemble("shots.cu", {})


def rows_source() -> str:
    units = {"WEIGHT_UNIT": WEIGHT_UNIT, "MAX_CONFIDENCE": MAX_CONFIDENCE}
    return assemble("rows.cu", {"CUT_SHORT": CUT_SHORT, "SWEEP_STEP": SWEEP_STEP} | units)


def _with_includes(file: str | Path, seen: set[str | Path]) -> str:
    if file in seen:
        return ""
    seen.add(file)
    text = (Path(__file__).with_name("cuda") / file).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"', lambda match: _with_includes(match[1], seen), text)


def _declare(name: str, value: int | float | Sequence[int] | Sequence[float]) -> str:
    values = np.asarray(value)
    if values.dtype.kind == "f":
        kind, texts = "float", [f"{float(np.float32(x)).hex()}f" for x in values.flat]
    else:
        wide = values.max(initial=0) >= 2**31
        kind, texts = "long long" if wide else "int", [str(int(x)) for x in values.flat]
    if values.ndim:
        return f"constexpr {kind} {name}[] = {{{', '.join(texts or ['0'])}}};"
    return f"constexpr {kind} {name} = {texts[0]};"
