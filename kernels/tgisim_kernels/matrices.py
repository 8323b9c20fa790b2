"""Small matrices, one for each lane, stored as [row, column, *lanes].

Written with operators alone, so that the same code serves NumPy on the host and JAX in a kernel.
For thousands of 4 x 4 matrices it is several times faster than LAPACK.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from tgisim_kernels.lanes import add, once


def identity(like: Any) -> Any:
    """The identity matrix, shaped to broadcast against `like`."""
    size = like.shape[0]
    return np.eye(size, dtype=like.dtype).reshape(size, size, *[1] * (like.ndim - 2))


def transpose(matrix: Any) -> Any:
    """Swap rows and columns."""
    return matrix.swapaxes(0, 1)


def _stored(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else once(array)


def apply(matrix: Any, vector: Any) -> Any:
    """matrix @ vector."""
    return _stored(add(matrix[:, j] * vector[None, j] for j in range(matrix.shape[1])))


def multiply(left: Any, right: Any) -> Any:
    """left @ right."""
    return _stored(add(left[:, None, j] * right[None, j] for j in range(left.shape[1])))


def outer(left: Any, right: Any) -> Any:
    """left @ right.T, for vectors."""
    return left[:, None] * right[None]


def lower_triangle(like: Any) -> Any:
    """Ones on and under the diagonal, shaped to broadcast against `like`."""
    return identity(like).cumsum(axis=0)


def cholesky(matrix: Any) -> tuple[Any, Any]:
    """The lower Cholesky factor and its inverse; NaN where the matrix is not positive definite."""
    size, unit = matrix.shape[0], identity(matrix)
    # Gaussian elimination turns [matrix, identity] into the two factors, but for their rows' scale.
    xp = np if isinstance(matrix, np.ndarray) else jnp
    rows = xp.concatenate([matrix, xp.broadcast_to(unit, matrix.shape)], axis=1)
    under = lower_triangle(matrix) - unit
    for j in range(size - 1):
        rows = _stored(rows - outer(rows[:, j] * under[:, j] / rows[None, j, j], rows[j]))
    rows = rows / xp.sqrt(add(rows[:, j] * unit[:, j] for j in range(size)))[:, None]
    return transpose(rows[:, :size]) * lower_triangle(matrix), rows[:, size:]


def determinant(triangular: Any) -> Any:
    """The determinant of a triangular matrix."""
    product = triangular[0, 0]
    for j in range(1, triangular.shape[0]):
        product = product * triangular[j, j]
    return product
