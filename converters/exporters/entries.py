"""The entry points of a stateful model as one graph, in which each weight stands once."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, replace

from jaxcross.converters.exporters.model import Model
from jaxcross.converters.ir.graph import Block, Part, Value, is_static, readers
from jaxcross.converters.layout import EntryLayout, Layout, Leaf
from jaxcross.converters.passes import tidying
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.signature import carried
from jaxcross.converters.stateful import StatefulProgram


@dataclass(frozen=True)
class Joined:
    """`models` have the names and dtypes of each entry point, and `parts` its place in `block`."""

    program: StatefulProgram
    block: Block
    models: Mapping[str, Model]
    parts: Mapping[str, Part]

    @staticmethod
    def of(program: StatefulProgram, models: Mapping[str, Model]) -> Joined:
        """From graphs whose last passes have not run."""
        block, parts = Block(), {}
        for name, model in models.items():
            first, other = len(block.params), len(block.results)
            block.params += model.block.params
            block.nodes += model.block.nodes
            block.results += model.block.results
            parts[name] = Part(range(first, len(block.params)), range(other, len(block.results)))
        return Joined(program, tidying.PRUNE.run(block), models, parts)

    def split(self, block: Block, pipeline: Pipeline) -> tuple[dict[str, Model], Layout]:
        """The entry points of this graph or of one made from it, ready to be written."""
        models, entries = {}, {}
        for name, part in self.parts.items():
            models[name], entries[name] = self._entry(self.models[name], part.of(block), pipeline)
        carriers = next(iter(self.models.values())).dtypes.carriers
        leaves = [
            Leaf.of(name, carried(x, carriers.get(x.dtype.name, x.dtype)), x.dtype.name)
            for name, x in zip(self.program.state_names, self.program.state, strict=True)
        ]
        return models, Layout(leaves, entries)

    def _entry(self, model: Model, whole: Block, pipeline: Pipeline) -> tuple[Model, EntryLayout]:
        """A leaf that it does not change is no output, and one that it does not read no input."""
        count = len(self.program.state)
        ins, outs = len(whole.params) - count, len(whole.results) - count
        old, new = whole.params[ins:], whole.results[outs:]
        changed = [i for i in range(count) if not _is_handed_on(old[i], new[i], pipeline)]
        writes = changed or ([] if outs else [0])
        results = [*range(outs), *(outs + index for index in writes)]
        reads_of = readers(replace(whole, results=[whole.results[index] for index in results]))
        reads = [index for index in range(count) if reads_of[old[index]]]
        params = [*range(ins), *(ins + index for index in reads)]
        in_place = [
            index
            for index in writes
            if (node := new[index].made_by("update_slice", "set_at"))
            and node.args[0] is old[index]
            and reads_of[old[index]] == 1 == whole.results.count(new[index])
        ]
        block = pipeline.finished(Part(params, results).of(whole))
        dtypes = model.dtypes
        own = replace(dtypes, inputs=dtypes.inputs[:ins], outputs=dtypes.outputs[:outs])
        inputs, outputs = (
            [model.input_names[i] for i in params],
            [model.output_names[i] for i in results],
        )
        varying = [model.output_names[i] for i in results if not is_static(whole.results[i].shape)]
        kept = [dtypes.inputs[i] for i in params], [dtypes.outputs[i] for i in results]
        dtypes = replace(dtypes, inputs=kept[0], outputs=kept[1])
        return (
            Model(block, inputs, outputs, dtypes, (), model.windows),
            EntryLayout(inputs, outputs, reads, writes, in_place, varying, dataclasses.asdict(own)),
        )


def _is_handed_on(old: Value, new: Value, pipeline: Pipeline) -> bool:
    """A leaf of a dtype in which nothing is computed is cast on its way in and on its way out."""
    if (out := new.made_by("cast")) and not pipeline.target.computes_in(old.dtype):
        entered = out.args[0].made_by("cast")
        return bool(entered and entered.args[0] is old and _carries(entered.outs[0], old))
    return new is old


def _carries(carrier: Value, x: Value) -> bool:
    return bool(carrier.dtype.kind == x.dtype.kind.replace("u", "i"))
