"""Plants one fault at a time in the zoo's programs, and counts those that jaxcross finds.

Usage: python -m benchmarks.mutation [--seed=0] [--examples=PATTERN] [--output=FILE.md]
"""

import argparse
import dataclasses
import fnmatch
import json
import multiprocessing
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
from tabulate import tabulate

from benchmarks.mutation_cells import (
    ATOL,
    RTOL,
    VERDICTS,
    Outcome,
    judge_mutants,
    use_fresh_weights,
)
from benchmarks.mutation_equivalence import DRAWS
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.workers.machine import cores

MUTANTS = {"flax/resnet50": 8, "flax/*": 20, "nnx/*": 20, "ops/*": 3}


def run(pattern: str, seed: int, fresh: bool) -> list[Outcome]:
    counts = {
        name: next((n for each, n in MUTANTS.items() if fnmatch.fnmatch(name, each)), 0)
        for name in fnmatch.filter(examples(), pattern)
        if not (fresh and name.startswith("ops/"))
    }
    context, initializer = (
        multiprocessing.get_context("spawn"),
        use_fresh_weights if fresh else None,
    )
    with ProcessPoolExecutor(cores(), context, initializer) as pool:
        futures = {
            name: pool.submit(judge_mutants, name, f"{name} from init" if fresh else name, n, seed)
            for name, n in counts.items()
            if n
        }
        outcomes = []
        for name, future in futures.items():
            outcomes += future.result()
            print(name, dict(Counter(o.verdict for o in future.result()[1:])), file=sys.stderr)
    return outcomes


def score(name: str, outcomes: Sequence[Outcome]) -> list[object]:
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    found, at_once = verdicts["NO"] + verdicts["caveat"], sum(o.found_at_once for o in outcomes)
    real = max(found + verdicts["survived"], 1)
    shares = (found / real, found / (real + verdicts["same bits"]), at_once / real)
    return [
        name,
        len(outcomes),
        *map(verdicts.__getitem__, VERDICTS),
        *(f"{s:.1%}" for s in shares),
    ]


def listing(outcomes: Sequence[Outcome], verdict: str) -> str:
    rows = [(o.model, o.kind, o.words) for o in outcomes if o.verdict == verdict]
    return tabulate(rows, ["Model", "Fault", "Operation"], "github")


def differences(mutants: Sequence[Outcome]) -> str:
    """Says how many mutants get another verdict with state, and lists them."""
    rows = [
        (o.model, o.kind, o.words, o.verdict, o.verdict_with_state)
        for o in mutants
        if o.verdict != o.verdict_with_state
    ]
    same = (
        f"{len(mutants) - len(rows)} of {len(mutants)} mutants get the same verdict in both kinds."
    )
    heads = ["Model", "Fault", "Operation", "Plain", "With state"]
    return f"{same}\n\n{tabulate(rows, heads, 'github')}" if rows else same


def scores(mutants: Sequence[Outcome]) -> str:
    """The table of verdicts by kind of fault, and in all."""
    groups = {k: [o for o in mutants if o.kind == k] for k in sorted({o.kind for o in mutants})}
    groups["All, in the zoo"] = [o for o in mutants if not o.model.endswith(" init")]
    groups["All, fresh from `init`"] = [o for o in mutants if o.model.endswith(" init")]
    groups["**All**"] = list(mutants)
    groups["**All, with state**"] = [
        dataclasses.replace(o, verdict=o.verdict_with_state) for o in mutants
    ]
    heads = ["Fault", "Mutants", *(v[0].upper() + v[1:] for v in VERDICTS)]
    heads += ["Found", "Found, strictly", "By one comparison"]
    return tabulate([score(*group) for group in groups.items()], heads, "github")


def page(outcomes: Sequence[Outcome], seed: int) -> str:
    twins, mutants = [o for o in outcomes if not o.kind], [o for o in outcomes if o.kind]
    accused = [o.model for o in twins if {o.verdict, o.verdict_with_state} != {"survived"}]
    return f"""# Planted faults

Written by `python -m benchmarks.mutation --seed={seed}`, with JAX {jax.__version__}.

Each mutant is a static row of the zoo with one operation of its jaxpr changed, or with one input
replaced by the example's. It is judged as any cell is. The `flax/*` and `nnx/*` models are mutated
twice: with the zoo's weights, and fresh from `init` with no `sample`. Places are drawn evenly
within each kind of fault.

A mutant that passes clean is equivalent if it is shown to be so in one of two ways. All others
count as survivors, however small their effect.

- **Same program**: XLA optimises it to the very program that it makes of the faithful twin.
- **Same bits**: it equals the twin to the last bit on {DRAWS} further draws, with all weights
  redrawn at five scales, floats from 1e-6 to 1e4 with ties, and integers from 0 to past the
  example's. Most of these change code that only a negative index reaches, or a value that is then
  discarded. This is evidence and no proof, since a fault may need one exact input, so "Found,
  strictly" counts them as survivors too.

"One comparison" is `numpy.allclose` with rtol={RTOL:g} and atol={ATOL:g} on the example's inputs.

{scores(mutants)}

Of {len(twins)} faithful twins, {len(accused)} got a NO or a caveat in either kind\
{"".join(f", {name}" for name in accused)}.

## With state

Each mutant is judged again as the one entry point of a model whose state counts its calls. That row
draws other inputs, and more of them.

{differences(mutants)}

## Survivors

{listing(mutants, "survived")}

## Same bits

{listing(mutants, "same bits")}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--examples", default="*", help="A pattern of the zoo's names.")
    parser.add_argument("--output", type=Path, help="Where to write the page.")
    parser.add_argument("--details", type=Path, help="Where to write each outcome, as JSON.")
    flags = parser.parse_args()
    outcomes = [o for fresh in (False, True) for o in run(flags.examples, flags.seed, fresh)]
    if flags.details:
        flags.details.write_text(json.dumps(list(map(dataclasses.asdict, outcomes)), indent=1))
    text = page(outcomes, flags.seed)
    print(text)
    if flags.output:
        flags.output.write_text(text)


if __name__ == "__main__":
    main()
