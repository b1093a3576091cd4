"""The expressions of random programs that have weights large enough to be quantised.

A form may name a function's parameter X, so that the layers in its body take that parameter.
"""

from __future__ import annotations

import random
from typing import Any

from benchmarks.random_programs.grammar import Blanks

_WIDTHS = (1, 3, 8, 16, 32, 32, 40, 64, 64)

_DENSE = """
    X@RIGHT
    X@RIGHT+ROW
    jax.nn.relu(X@RIGHT+ROW)
    jax.nn.relu6(3*X@RIGHT)
    jax.nn.gelu(X@ACROSS.T)
    X+jax.nn.relu(X@SQUARE-50)
    ACROSS@X.mT
    X@RIGHT+(X@RIGHT).mean(0)
    jnp.tanh(X@RIGHT)@RIGHT.T
    X+jax.nn.relu(X@SQUARE)@SQUARE
    jax.nn.softmax(X@RIGHT@(X@RIGHT).mT/8)@X
    jnp.einsum('...i,hio->...ho',X,STACK)
    jnp.einsum('h...i,hio->h...o',jnp.stack([X,-X,X*X]),STACK)
    X@STACK[INDEX]
    X[...,None,:]+TABLE[INDEX]
    jnp.tanh(X[...,None,:]+TABLE[INDICES].reshape(-1,X.shape[-1]))@TABLE.T
    jax.grad(lambda X:(jnp.tanh(X@RIGHT+ROW)**2).sum())(X)
    jax.grad(lambda w:(jnp.tanh(X@w)**2).mean())(RIGHT)
    lax.cond(FLAG,lambda:X@RIGHT,lambda:jax.nn.relu(X@ACROSS.T))
    lax.cond(FLAG,lambda:X@SQUARE,lambda:X)@SQUARE
    lax.fori_loop(0,INDEX,lambda i,h:jnp.tanh(h@SQUARE+X),X)
    lax.scan(lambda h,w:(jnp.tanh(h@w),None),X,STACK)[0]
    lax.scan(lambda h,x:2*(jnp.tanh(h@SQUARE+x),),X[:,0],X.swapaxes(0,1),reverse=PICK==1)[1]
"""
_CONVOLUTIONS = """
    CONV
    CONV+ROW
    jax.nn.relu(CONV+ROW)
    jax.nn.relu(CONV+ROW)
    jax.nn.relu6(3*CONV)
    jax.nn.relu(X+ALIKE)
    (lambda X:ALIKE)(jax.nn.relu(ALIKE))
    jnp.concatenate([X,ALIKE],-1)
    X*jax.nn.sigmoid(ALIKE.mean(1,keepdims=True))
    X+jax.nn.relu(ALIKE-50)
    1e-4*CONV+ROW
    UP
    jax.nn.relu(UP+ROW)
    jax.grad(lambda X:(jnp.tanh(CONV)**2).sum())(X)
    jax.grad(lambda X:(jnp.tanh(UP)**2).sum())(X)
    lax.cond(FLAG,lambda:ALIKE,lambda:X[:,::-1])
    lax.fori_loop(0,INDEX,lambda i,X:jax.nn.relu(ALIKE),X)
    lax.reduce_window(X,-jnp.inf,lax.max,WINDOW)
    lax.reduce_window(X,0.0,lax.add,WINDOW)/4
"""
DENSE, CONVOLUTIONS = ([x.strip() for x in t.strip().splitlines()] for t in (_DENSE, _CONVOLUTIONS))


def first_shape(rng: random.Random) -> list[Any]:
    """Draws the shape of a network's input: rows, sequences, images or volumes."""
    space = [rng.randint(3, 8) for _ in range(rng.choice([0, 0, 1, 1, 2, 2, 2, 3]))]
    return [rng.choice([1, 2, 3]), *space, rng.choice(_WIDTHS[1 : 5 if len(space) > 2 else None])]


class LayerBlanks(Blanks):
    """Fills the forms of layers with weights. Two of one shape are often the same array."""

    widths = _WIDTHS

    def _weights(self, *shape: Any, inputs: Any = None) -> str:
        if not all(isinstance(dim, int) for dim in shape):
            return "None"  # JAX refuses the expression, and another is drawn.
        return f"weights({self.rng.randrange(2)},{shape},{inputs})"

    def _kernel(self, shape: tuple[Any, ...]) -> str:
        return self._weights(*shape)

    def right(self) -> str:
        return self._weights(*self.shape[-1:], self.width)

    def across(self) -> str:
        return self._weights(self.width, *self.shape[-1:], inputs=self._channels)

    def square(self) -> str:
        return self._weights(self._channels, self._channels)

    def stack(self) -> str:
        return self._weights(3, self._channels, self._channels, inputs=self._channels)

    def table(self) -> str:
        return self._weights(80, self._channels, inputs=self._channels)

    @property
    def _channels(self) -> Any:
        return self.shape[-1] if self.shape else 1

    def _spatial(self) -> tuple[int, tuple[str, str, str]]:
        space = "DHW"[-min(3, max(1, self.rank - 2)) :]
        return len(space), (f"N{space}C", f"{space}IO", f"N{space}C")

    def alike(self) -> str:
        """A plain, grouped or depthwise convolution that keeps the shape."""
        (count, numbers), channels = self._spatial(), self._channels
        groups = self.rng.choice([1, 1, 2, channels]) or 1
        kernel = self._weights(*self._some(count, 1, 3, 3), channels // groups, channels)
        settings = f"{(1,) * count},'SAME',None,None,{numbers},{groups}"
        return f"lax.conv_general_dilated({self.name},{kernel},{settings})"

    def up(self) -> str:
        """A transposed convolution."""
        count, numbers = self._spatial()
        kernel = self._weights(*self._some(count, 2, 3, 4), self._channels, self.width)
        settings = f"{self._some(count, 1, 2, 2)},{self.rng.choice(['SAME', 'VALID'])!r}"
        return f"lax.conv_transpose({self.name},{kernel},{settings},None,{numbers})"
