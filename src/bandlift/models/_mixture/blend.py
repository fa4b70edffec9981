"""The innermost loop of the look-up, written in vector instructions.

The compiler does not vectorise a loop as short as one spectrum, and this one runs for every pixel.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bandlift._aliases import Floats

LANES = 8


def aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """Return float32 zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    room = np.zeros(size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    return room[start : start + size].reshape(shape)


def _typed(
    context: Any, target: Any, at: Any, source: Any, starts: Any, weights: Any, scale: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)
        every_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), [0] * LANES)

        def address(array: int, index: Any) -> Any:
            data = context.make_array(signature.args[array])(context, builder, arguments[array])
            return builder.bitcast(builder.gep(data.data, [index]), vector.as_pointer())

        def broadcast(value: Any) -> Any:
            first = builder.insert_element(ir.Constant(vector, None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, every_lane)

        total = ir.Constant(vector, [0.0] * LANES)
        for term in range(len(weights)):
            weight = broadcast(builder.extract_value(arguments[4], term))
            values = builder.load(address(2, builder.extract_value(arguments[3], term)), align=4)
            product = builder.fmul(weight, values, flags=["contract"])
            total = builder.fadd(total, product, flags=["contract"]) if term else product
        builder.store(
            builder.fmul(total, broadcast(arguments[5])), address(0, arguments[1]), align=4
        )

    index, weight = (types.UniTuple(kind, len(weights)) for kind in (types.intp, types.float32))
    return types.void(target, types.intp, source, index, weight, types.float32), generate


blend_lanes: Any = intrinsic(_typed)
"""Set ``target[at:at + LANES]`` to `scale` times a weighted sum of runs of `source`.

Both arrays are flat float32, and no bound is checked.
"""
