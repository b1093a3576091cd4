"""Tiny language models, each with some part of it written in another way."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxcross

LENGTH, VOCABULARY, WIDTH, HEADS, DEPTH, EXPERTS, WINDOW = 20, 29, 16, 4, 4, 4, 5


def weights(layers=2):
    rng = np.random.default_rng(0)
    square = ("q", "k", "v", "out", "mlp")
    own = {"router": (WIDTH, EXPERTS), "experts": (EXPERTS, WIDTH, WIDTH)}
    shapes = dict.fromkeys(square, (WIDTH, WIDTH)) | own

    def drawn(*shape):
        return (rng.normal(size=shape) / 3).astype(np.float32)

    return {
        "words": drawn(VOCABULARY, WIDTH) * 3,
        "places": drawn(32, WIDTH),
        "distances": drawn(8, DEPTH),
        "layers": {name: drawn(layers, *shape) for name, shape in shapes.items()},
    }


def norm(x):
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def angles(positions, depth):
    return positions[..., None] * 100.0 ** -(jnp.arange(0, depth, 2) / depth)


def by_halves(x, positions):
    angle = angles(positions, DEPTH)[..., None, :]
    (a, b), cos, sin = jnp.split(x, 2, -1), jnp.cos(angle), jnp.sin(angle)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def by_rotated_half(x, positions):
    angle = jnp.concatenate([angles(positions, DEPTH)] * 2, -1)[..., None, :]
    turned = jnp.concatenate([-x[..., DEPTH // 2 :], x[..., : DEPTH // 2]], -1)
    return x * jnp.cos(angle) + turned * jnp.sin(angle)


def by_complex_numbers(x, positions):
    turned = (
        lax.complex(x[..., ::2], x[..., 1::2]) * jnp.exp(1j * angles(positions, DEPTH))[:, None]
    )
    return jnp.stack([turned.real, turned.imag], -1).reshape(x.shape)


def distances(tokens):
    return jnp.arange(tokens.shape[1])[:, None] - jnp.arange(tokens.shape[1])


def lower(tokens):
    return jnp.tril(jnp.ones((tokens.shape[1],) * 2, bool))


def hiding(scores, mask):
    return jax.nn.softmax(jnp.where(mask, scores, -1e30))


def repeated(twin, q, k, v, mask):
    k, v = (jnp.repeat(x, HEADS // x.shape[2], 2) for x in (k, v))
    return jnp.einsum("bhqk,bkhd->bqhd", twin.weigh(jnp.einsum("bqhd,bkhd->bhqk", q, k), mask), v)


def grouped(twin, q, k, v, mask):
    q = q.reshape(*k.shape[:3], -1, DEPTH)
    scores = jnp.einsum("btkgh,bskh->btkgs", q, k)
    return jnp.einsum("btkgs,bskh->btkgh", twin.weigh(scores, mask[:, None, None]), v)


def heads_in_batch(twin, q, k, v, mask):
    b, t, _, _ = q.shape
    q, k, v = (x.swapaxes(1, 2).reshape(b * HEADS, t, DEPTH) for x in (q, k, v))
    return (twin.weigh(q @ k.mT, mask) @ v).reshape(b, HEADS, t, DEPTH).swapaxes(1, 2)


def head_by_head(twin, q, k, v, mask):
    def one(q, k, v):
        return twin.weigh(q @ k.T, mask) @ v

    return jax.vmap(jax.vmap(one, 1, 1))(q, k, v)


def by_distance(twin, q, k, v, mask):
    table = twin.variables["distances"][jnp.clip(distances(q), 0, 7)]
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) + jnp.einsum("bqhd,qkd->bhqk", q, table)
    return jnp.einsum("bhqk,bkhd->bqhd", twin.weigh(scores, mask), v)


def with_alibi(scores, mask):
    slopes = 2.0 ** -jnp.arange(1.0, HEADS + 1)[:, None, None]
    return hiding(scores - slopes * distances(scores[0, 0]), mask)


def by_hand(scores, mask):
    weights = jnp.exp(scores - scores.max(-1, keepdims=True)) * mask
    return weights / weights.sum(-1, keepdims=True)


def with_sink(scores, mask):
    sinks = jnp.ones((*scores.shape[:-1], 1))
    return jax.nn.softmax(jnp.concatenate([sinks, jnp.where(mask, scores, -1e9)], -1))[..., 1:]


def wiping_rows(scores, mask):
    return jnp.where(mask.any(-1, keepdims=True), hiding(scores, mask), 0)


def routed(w, x):
    gates, chosen = lax.top_k(x @ w["router"], 2)
    return jax.nn.softmax(gates), chosen


def all_experts(w, x):
    gates, chosen = routed(w, flat := x.reshape(-1, WIDTH))
    shares = (jax.nn.one_hot(chosen, EXPERTS) * gates[..., None]).sum(1)
    return jnp.einsum("ne,ned->nd", shares, jnp.einsum("nc,ecd->ned", flat, w["experts"]))


def gathered_experts(w, x):
    gates, chosen = routed(w, x)
    return jnp.einsum("btk,btc,btkcd->btd", gates, x, jnp.asarray(w["experts"])[chosen])


def taken_experts(w, x):
    (gates, chosen), every = routed(w, x), jnp.einsum("btc,ecd->bted", x, w["experts"])
    return (jnp.take_along_axis(every, chosen[..., None], 2) * gates[..., None]).sum(2)


def scattered_gates(w, x):
    (gates, chosen), (b, t, _) = routed(w, x), x.shape
    at = np.arange(b)[:, None, None], jnp.arange(t)[:, None], chosen
    shares = jnp.zeros((b, t, EXPERTS)).at[at].set(gates)
    return jnp.einsum("bte,btc,ecd->btd", shares, x, w["experts"])


def indexed_experts(w, x):
    flat = x.reshape(-1, WIDTH)
    every = jnp.einsum("nc,ecd->ned", flat, w["experts"])
    return every[jnp.arange(len(flat)), (flat @ w["router"]).argmax(-1)]


def sorted_experts(w, x, adds=False):
    gates, chosen = routed(w, flat := x.reshape(-1, WIDTH))
    order, sizes = jnp.argsort(chosen.ravel()), jnp.bincount(chosen.ravel(), length=EXPERTS)
    rows = jnp.repeat(jnp.arange(len(flat)), 2)[order] if adds else order // 2
    y = lax.ragged_dot(flat[rows], w["experts"], sizes) * gates.ravel()[order, None]
    if adds:
        return jnp.zeros_like(flat).at[rows].add(y)
    return y[jnp.argsort(order)].reshape(-1, 2, WIDTH).sum(1)


def in_turn(layer, x, layers):
    for n in range(len(layers["q"])):
        x = layer(x, jax.tree.map(lambda w, n=n: w[n], layers), n)
    return x


def scanned(layer, x, layers):
    body = jax.checkpoint(lambda x, row: (layer(x, *row), x.mean()))
    return lax.scan(body, x, (layers, jnp.arange(len(layers["q"]))))[0]


def unpadded(tokens):
    return jnp.maximum(jnp.cumsum(tokens != 0, 1) - 1, 0)


def in_order(tokens):
    positions = unpadded(tokens)[:, None]
    return (positions[..., None] >= positions[..., None, :]) & (tokens != 0)[:, None, None]


@dataclasses.dataclass(frozen=True)
class Twin:
    """A transformer, as a function of the variables and the tokens."""

    positions: Callable = lambda tokens: jnp.arange(tokens.shape[1])
    added: Callable = lambda w, positions: jnp.asarray(w["places"])[positions]
    rotate: Callable = lambda x, positions: x
    mask: Callable = lower
    per_layer: Callable = lambda mask, n: mask
    weigh: Callable = hiding
    attend: Callable = repeated
    key_heads: int = HEADS
    mlp: Callable = lambda w, x: jax.nn.gelu(x @ w["mlp"])
    stack: Callable = in_turn
    variables: dict | None = None

    def __call__(self, variables, tokens):
        twin, positions = dataclasses.replace(self, variables=variables), self.positions(tokens)

        def layer(x, w, n):
            q, k, v = ((norm(x) @ w[name]).reshape(*x.shape[:2], HEADS, DEPTH) for name in "qkv")
            k, v = k[:, :, : self.key_heads], v[:, :, : self.key_heads]
            q, k = self.rotate(q, positions), self.rotate(k, positions)
            y = self.attend(twin, q / 2, k, v, self.per_layer(self.mask(tokens), n))
            x += y.reshape(x.shape) @ w["out"]
            return x + self.mlp(w, norm(x)).reshape(x.shape)

        x = jnp.asarray(variables["words"])[tokens] + self.added(variables, positions)
        return norm(self.stack(layer, x, variables["layers"])) @ variables["words"].T


def model(apply, max_length=LENGTH, layers=2, **options):
    return jaxcross.LanguageModel(apply, weights(layers), max_length=max_length, **options)


def sinusoids(w, positions):
    angle, table = angles(positions, WIDTH), jnp.zeros((len(positions), WIDTH))
    return table.at[:, ::2].set(jnp.sin(angle)).at[:, 1::2].set(jnp.cos(angle))


def flax_attention(twin, q, k, v, mask):
    return nn.dot_product_attention(q, k, v, mask=mask)


def jax_attention(twin, q, k, v, mask):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True, local_window_size=(WINDOW, 0))


def flax_mask(tokens):
    padding = nn.make_attention_mask(tokens > 0, tokens > 0)
    return nn.combine_masks(padding, nn.make_causal_mask(tokens))


def local_in_odd_layers(mask, n):
    return lax.cond(n % 2 == 1, lambda: mask & ~jnp.tril(mask, -WINDOW), lambda: mask)


CAUSAL = {
    "llama": Twin(rotate=by_halves, key_heads=2, stack=scanned, added=lambda w, p: 0),
    "gemma": Twin(
        unpadded,
        rotate=lambda x, positions: by_rotated_half(norm(x), positions),
        mask=lambda tokens: (distances(tokens) >= 0) & (distances(tokens) < WINDOW),
        weigh=lambda scores, mask: hiding(3 * jnp.tanh(scores / 3), mask),
        attend=grouped,
        key_heads=1,
        mlp=scattered_gates,
    ),
    "bloom": Twin(weigh=with_alibi, added=sinusoids, mlp=sorted_experts),
    "flax": Twin(mask=flax_mask, attend=flax_attention, mlp=all_experts),
    "text by text": lambda w, tokens: lax.map(
        lambda row: Twin(weigh=with_sink, mlp=taken_experts)(w, row[None])[0], tokens
    ),
    "fixed batch": lambda w, tokens: Twin(
        attend=jax_attention, key_heads=2, rotate=by_complex_numbers, mlp=indexed_experts
    )(w, tokens.reshape(4, -1)),
    "fixed length": Twin(
        added=lambda w, positions: w["places"],
        mask=lambda tokens: np.triu(np.full((40, 40), -1e9), 1)[:32, :32],
        weigh=lambda scores, mask: jax.nn.softmax(scores + mask),
        attend=heads_in_batch,
        mlp=gathered_experts,
    ),
    "scanned": Twin(
        per_layer=local_in_odd_layers, stack=scanned, weigh=by_hand, attend=head_by_head
    ),
    "relative": Twin(
        unpadded,
        mask=in_order,
        weigh=wiping_rows,
        attend=by_distance,
        mlp=functools.partial(sorted_experts, adds=True),
    ),
}


def smallest(variables, tokens, peek=-1):
    """One head of attention, in few ops. The position `peek` also sees the next token."""
    x = jnp.take(variables["words"], tokens, 0, mode="clip")
    places = np.arange(tokens.shape[1])
    mask = places <= (places + (places == peek))[:, None]
    return (x + (jnp.tanh(x @ x.mT) * mask) @ x / 4) @ variables["words"].T / 4


def shifted(w, x):
    return jnp.pad(x, ((0, 0), (1, 0), (0, 0)))[:, :-1]


def recurrent(w, x):
    return lax.scan(lambda h, row: (jnp.tanh(h + row),) * 2, x[:, 0] * 0, x.swapaxes(0, 1))[1]


# Each with words of its error.
REFUSED = {
    "token shift": (Twin(mlp=shifted), "`pad` at .*twins.py:.* mixes"),
    "recurrence": (Twin(mlp=recurrent), "twins.py:.* mixes"),
    "running sum": (Twin(mlp=lambda w, x: x.cumsum(1)), "`cumsum` at .*twins.py:.* mixes"),
    "norm over time": (Twin(mlp=lambda w, x: x - x.mean(1, keepdims=True)), "twins.py:.* mixes"),
    "mixing matrix": (Twin(mlp=lambda w, x: lower(x) @ x), "`dot_general` at .*twins.py:.* mixes"),
    "one late peek": (
        functools.partial(smallest, peek=14),
        "twins.py:.* looks ahead",
    ),
}
