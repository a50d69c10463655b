"""XLA puts cuBLAS's kernels, which have clusters, into a graph."""

import jax
import jax.numpy as jnp


@jax.jit
def step(x: jax.Array, weights: jax.Array) -> jax.Array:
    hidden = jax.nn.gelu((x - x.mean(-1, keepdims=True)) @ weights)
    return jax.nn.softmax(hidden, axis=0)


x, weights = jnp.ones((8192, 2048)), jnp.full((2048, 2048), 1e-3)
for _ in range(10):
    result = step(x, weights)
assert abs(float(result.sum()) - 2048) < 1
