"""Rounding the inputs of matrix products and convolutions. Their results stay float32."""

import jax
import jax.numpy as jnp
import numpy as np

from fedreg.protocol import Array
from fedreg_jax.rewriting import Equation, Rule, Source, Swap

MATMUL = {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}
"""JAX's name for each precision. A GPU heeds it, except in a convolution in bfloat16."""


def rules(precision: str, device: str) -> list[Rule]:
    """Return what must be rewritten, after differentiating, beside setting `MATMUL`."""
    if precision == "float32" or (precision, device) == ("tf32", "gpu"):
        return []
    names = {"conv_general_dilated", *(["dot_general"] if device == "cpu" else [])}

    def rounded(equation: Equation, source: Source) -> Swap | None:
        is_float32 = all(each.aval.dtype == np.float32 for each in equation.outvars)
        if equation.primitive.name not in names or not is_float32:
            return None

        def on_gpu(*inputs: Array) -> Array:
            halves = (each.astype(jnp.bfloat16) for each in inputs)
            how = equation.params | {"precision": None, "preferred_element_type": None}
            return equation.primitive.bind(*halves, **how).astype(jnp.float32)

        def on_cpu(*inputs: Array) -> Array:
            # A CPU multiplies in float32 all the same, so this shows the effect without the speed.
            bits = 10 if precision == "tf32" else 7
            near = (jax.lax.reduce_precision(x.astype(jnp.float32), 8, bits) for x in inputs)
            return equation.primitive.bind(*near, **equation.params)

        return Swap(on_gpu if device == "gpu" else on_cpu, equation.invars)

    return [rounded]
