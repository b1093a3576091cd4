"""The expressions of which random programs are made."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 8)
DTYPES = ("float32",) * 9 + ("int32",) * 3 + ("bool", "uint32", "uint8", "int8", "int16", "uint16")

_FLOAT_UNARY = """
    jnp.tanh(X);jax.nn.relu(X);jax.nn.relu(X);jax.nn.relu6(3*X);jax.nn.gelu(X);jax.nn.gelu(X,False)
    jax.nn.sigmoid(X);jax.nn.silu(X);jax.nn.softplus(X);jax.nn.elu(X);jax.nn.leaky_relu(X)
    jax.nn.hard_swish(X);jnp.exp(jnp.clip(X,-4,2));jnp.log(abs(X)+0.5);jnp.sqrt(abs(X)+0.1)
    lax.rsqrt(X*X+1);jnp.sin(X);jnp.cos(X);jnp.floor(X);jnp.round(X);1/(abs(X)+1);X**3;X/3;0.5*X
    jax.scipy.special.erf(X);jnp.log1p(X*X);(abs(X)+1)**0.7;jax.nn.softmax(X,AXIS)
    jax.nn.softmax(X);jax.nn.log_softmax(X,AXIS);jax.nn.standardize(X,AXIS,epsilon=0.1)
    X*lax.rsqrt((X*X).mean(-1,keepdims=True)+0.01);jax.nn.logsumexp(X,AXIS);X.mean(AXIS)
    X.var(AXIS,keepdims=True);X.astype(jnp.bfloat16).astype('float32');jnp.tanh(X).prod(AXIS)
"""
_NUMBER_UNARY = """
    -X;abs(X);X*X;X+1;1-X;2*X;X*0;X+0;jnp.sign(X);jnp.clip(X,1,3);X.sum(AXIS);X.sum()
    X.sum(AXES,keepdims=True);X.max(AXIS);X.min(AXIS,keepdims=True);X.max(AXES);X.cumsum(AXIS)
    lax.cummax(X,AXIS);lax.top_k(X,1)[0];lax.top_k(X,2)[1];X>0;X==1;jnp.diff(X,axis=AXIS)
"""
_INTEGER_UNARY = "X//3;X%4;X%7;X>>2;X<<3;~X;X&5;X|2;X^9;lax.div(X,X.dtype.type(2));X.prod(AXIS)"
_ANY_UNARY = """
    X.T;X.T;X.transpose(ORDER);X.transpose(ORDER);X.swapaxes(-1,-2);X.reshape(-1);jnp.flip(X,AXIS)
    jnp.flip(X);X.reshape(X.shape[0],-1);X.reshape(-1,X.shape[-1]);X.reshape(X.shape[::-1])
    X.reshape(*X.shape[:-1],2,-1);jnp.expand_dims(X,AXIS);X[...,None];X.squeeze();X[0];X[...,-1]
    X[1:];X[:-1];X[1::2];X[...,::2];X[:,::-1];X[...,:0];X[...,1:3];jnp.roll(X,1,AXIS)
    jnp.tile(X,2);jnp.repeat(X,2,AXIS);jnp.broadcast_to(X,(2,*X.shape));jnp.pad(X,(1,0))
    jnp.pad(X,1,constant_values=1);jnp.pad(X,1,'edge');jnp.tril(X);X.astype(DTYPE)
    X.astype('float32');X.astype('float32');jnp.sort(X,AXIS);jnp.argsort(X,AXIS);X.argmax(AXIS)
    X.argmin(AXIS);X.any(AXIS);X.all(AXIS);jnp.zeros_like(X);jnp.split(X,2,-1)[1]
    X+jnp.arange(X.shape[-1]);X*X.shape[0];X.at[0].set(1);jnp.diagonal(X)
"""
_BINARY = """
    X+Y;X+Y;X-Y;X*Y;X*Y;jnp.maximum(X,Y);jnp.minimum(X,Y);jnp.maximum(X,X*Y);X<Y;X>=Y;X!=Y
    jnp.where(X>Y,X,Y);jnp.where(Y>0,X,0);jnp.where(MASK,X,Y);jnp.where(~MASK,Y,X)
    jnp.stack(jnp.broadcast_arrays(X,Y),AXIS);jnp.concatenate(jnp.broadcast_arrays(X,Y),AXIS)
    lax.cond(FLAG,lambda:X+Y,lambda:X*Y);lax.cond(FLAG,lambda:X,lambda:jnp.zeros_like(X))
    lax.switch(INDEX,[lambda:X,lambda:X+X,lambda:jnp.ones_like(X)])
    lax.fori_loop(0,INDEX,lambda i,c:(c[0]+c[1],c[0]),(X,X))[PICK]
    lax.fori_loop(0,3,lambda i,c:c[::-1],tuple(jnp.broadcast_arrays(X,Y.astype(X.dtype))))[PICK]
    lax.while_loop(lambda c:c[0]<INDEX,lambda c:(c[0]+1,X,c[1]),(0,X*X,X))[2]
    lax.scan(lambda h,x:(h+x,h),X[0],X,reverse=PICK==1)[PICK]
    lax.scan(lambda h,x:(lax.cond(x.sum()>0,lambda:x,lambda:h),x*h),X[0],X)[PICK]
    X[INDICES];jnp.take(X,INDICES,AXIS,mode='clip');jnp.take(X,INDEX,AXIS,mode='wrap')
    X.at[INDICES].add(X[0]);X.at[INDEX].set(X[0]);X.at[INDICES].max(X[-1])
    lax.dynamic_slice_in_dim(X,INDEX,1,AXIS);lax.dynamic_update_slice_in_dim(X,X[:1]*2,INDEX,0)
    jnp.take_along_axis(X,X.argmax(-1,keepdims=True),-1);jax.nn.one_hot(INDICES,4)
"""
_FLOAT_BINARY = """
    X/(abs(Y)+0.5);1/(1+Y*Y)*X;jnp.arctan2(X,abs(Y)+1);jax.nn.softmax(jnp.where(MASK,X,-1e30))
    jax.nn.softmax(X@X.mT/2)@X;jax.nn.dot_product_attention(X,X,X,is_causal=PICK==1)
    jax.nn.softmax(jnp.where(MASK[...,:1],X@X.mT,-1e38))@X
"""
_INTEGER_BINARY = "X//Y;X%Y;X&Y;X|Y;X^Y;X>>(Y&7);X<<(Y&7)"
_PRODUCTS = """
    X@RIGHT;X@RIGHT;X@RIGHT+ROW;X@RIGHT*ROW;jax.nn.relu(X@RIGHT);X@ACROSS.T;X@ACROSS.T+ROW
    ROW-X@RIGHT;ACROSS@X.mT;X@X.mT;X.mT@X;X@VECTOR;jnp.tensordot(X,X,(AXES,AXES))
    jnp.einsum('...ab,...b->a...',X,X[...,0,:]);jnp.einsum('...i,...j->...ji',X,X)
"""
_WINDOWS = """
    CONV;CONV;CONV+ROW;jax.nn.relu(CONV+ROW);(CONV-ROW)*ROW
    lax.reduce_window(X,-jnp.inf,lax.max,WINDOW);lax.reduce_window(X,0.0,lax.add,WINDOW)/4
    lax.reduce_window(X,0.0,lax.add,WINDOW)/9;jax.image.resize(X,X.shape[:-1]+(3,),'linear')
"""


def _forms(*texts: str) -> list[str]:
    return [form for text in texts for form in text.replace(";", " ").split()]


_ALWAYS = _forms(_ANY_UNARY, _BINARY)
_FOR_NUMBERS = _ALWAYS + _forms(_NUMBER_UNARY, _PRODUCTS)
WINDOWS = _forms(_WINDOWS)
FORMS = {
    "b": _ALWAYS + _forms("~X;X&Y;X|Y;X^Y") * 5,
    "i": _FOR_NUMBERS + _forms(_INTEGER_UNARY, _INTEGER_BINARY) * 2,
    "f": _FOR_NUMBERS + _forms(_FLOAT_UNARY, _FLOAT_BINARY, _PRODUCTS, _WINDOWS, _WINDOWS),
}


class Blanks:
    """Fills the words in capitals of a form, for one operand. Each is a method.

    Args:
        types: Of the names so far.
        new_input: Adds an input of a shape and dtype, and gives its name.
    """

    widths: tuple[int, ...] = SIZES

    def __init__(
        self, rng: random.Random, name: str, types: Mapping[str, Any], new_input: Callable[..., str]
    ) -> None:
        self.rng, self.name, self.types, self.new_input = rng, name, types, new_input
        self.shape, self.kind = types[name].shape, types[name].dtype.name
        self.rank, self.width = len(self.shape), rng.choice(self.widths)

    def _array(self, shape: Sequence[Any], dtype: str | None = None) -> str:
        """An earlier value, a new input or a constant."""
        wanted, luck = (tuple(shape), dtype or self.kind), self.rng.random()
        earlier = [n for n, x in self.types.items() if (x.shape, x.dtype.name) == wanted]
        if earlier and luck < 0.4:
            return self.rng.choice(earlier)
        if luck < 0.6 or any(map(jax.export.is_symbolic_dim, shape)):
            return self.new_input(*wanted)
        return f"drawn({self.rng.randrange(1000)},{wanted[0]},{wanted[1]!r})"

    def _kernel(self, shape: tuple[Any, ...]) -> str:
        return self._array(shape)

    def _broadcastable(self) -> list[Any]:
        tail = self.shape[self.rng.choice([0, 0, self.rng.randint(0, self.rank)]) :]
        return [1 if self.rng.random() < 0.2 else dim for dim in tail]

    def x(self) -> str:
        return self.name

    def y(self) -> str:
        return self._array(self._broadcastable(), None if self.rng.random() < 0.9 else "int32")

    def mask(self) -> str:
        return self._array(self._broadcastable(), "bool")

    def flag(self) -> str:
        return self._array((), "bool")

    def index(self) -> str:
        return f"{self._array((), 'int32')}%4"

    def indices(self) -> str:
        return f"{self._array(self.rng.choice([(3,), (1,), (2, 2)]), 'int32')}%5-1"

    def right(self) -> str:
        return self._array((*self.shape[-1:], self.width))

    def across(self) -> str:
        return self._array((self.width, *self.shape[-1:]))

    def vector(self) -> str:
        return self._array(self.shape[-1:])

    def row(self) -> str:
        return self._array((self.width,))

    def pick(self) -> int:
        return self.rng.randrange(2)

    def axis(self) -> int:
        return self.rng.randrange(self.rank or 1)

    def axes(self) -> tuple[int, ...]:
        return tuple(sorted(self.rng.sample(range(self.rank), self.rng.randint(0, self.rank))))

    def order(self) -> tuple[int, ...]:
        return tuple(self.rng.sample(range(self.rank), self.rank))

    def dtype(self) -> str:
        return repr(self.rng.choice(DTYPES))

    def _padding(self, count: int) -> object:
        pairs = [(self.rng.randrange(3), self.rng.randrange(2)) for _ in range(count)]
        return self.rng.choice(["SAME", "SAME", "VALID", pairs])

    def _some(self, count: int, *choices: int) -> tuple[int, ...]:
        return tuple(self.rng.choice(choices) for _ in range(count))

    def window(self) -> str:
        count, first = max(0, self.rank - 2), self.rng.random() < 0.3
        size, stride = (self._some(count, *choices) for choices in ((2, 2, 3), (1, 2, 2)))
        whole = [(1, 1, *sizes) if first else (1, *sizes, 1) for sizes in (size, stride)]
        padding = self.rng.choice(["SAME", "VALID", [(n // 2, n // 2) for n in whole[0]]])
        return f"{whole[0]},{whole[1]},{padding!r}"

    def conv(self) -> str:
        count, first = min(3, max(1, self.rank - 2)), self.rng.random() < 0.3
        space, channels = "DHW"[-count:], (*self.shape, 1, 1)[1 if first else self.rank - 1]
        grouped = isinstance(channels, int) and channels and self.width % channels == 0
        groups = self.rng.choice([1, channels, 2 - channels % 2]) if grouped else 1
        kernel = self._kernel((*self._some(count, 1, 2, 3, 3), channels // groups, self.width))
        layout, padding = f"NC{space}" if first else f"N{space}C", self._padding(count)
        spread = self._some(count, 1, 1, 2) if isinstance(padding, list) else None
        settings = (self._some(count, 1, 1, 2), padding, spread, self._some(count, 1, 1, 1, 2))
        numbers = (layout, f"{space}IO", layout)
        return f"lax.conv_general_dilated({self.name},{kernel},*{settings},{numbers},{groups})"


def kind_of(dtype: Any) -> str:
    """The key of a dtype's forms."""
    return "f" if jnp.issubdtype(dtype, jnp.floating) else "b" if dtype.kind == "b" else "i"
