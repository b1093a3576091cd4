"""Joining a model's entry points into one graph, and splitting that again to write it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, replace

from jaxcross.converters.exporters.model import LoweredModel
from jaxcross.converters.ir.graph import Block, Subfunction, Value, is_static, readers
from jaxcross.converters.loaders.dtypes import carried
from jaxcross.converters.loaders.layout import EntryLayout, Layout, Leaf
from jaxcross.converters.passes import tidying
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.stateful import StatefulProgram


@dataclass(frozen=True)
class Joined:
    """Entry points side by side in one graph, so that a shared weight is quantised once.

    Attributes:
        models: Each entry point's own graph, names and dtypes.
        parts: Which of `block`'s parameters and results belong to each entry point.
    """

    block: Block
    models: Mapping[str, LoweredModel]
    parts: Mapping[str, Subfunction]

    @staticmethod
    def of(models: Mapping[str, LoweredModel]) -> Joined:
        """Joins graphs on which the pipeline's last passes have not run."""
        block, parts = Block(), {}
        for name, model in models.items():
            params, results = len(block.params), len(block.results)
            block.params += model.block.params
            block.nodes += model.block.nodes
            block.results += model.block.results
            parts[name] = Subfunction(
                range(params, len(block.params)), range(results, len(block.results))
            )
        return Joined(tidying.PRUNE.run(block), models, parts)

    def split(
        self, program: StatefulProgram, block: Block, pipeline: Pipeline
    ) -> tuple[dict[str, LoweredModel], Layout]:
        """Splits this graph, or one made from it, into finished entry points and their layout."""
        models, entries = {}, {}
        for name, part in self.parts.items():
            model = replace(self.models[name], block=part.of(block))
            models[name], entry = _finished_entry(model, len(program.state), pipeline)
            entries[name] = replace(entry, stream_axes=program.stream_axes.get(name))
        carriers = next(iter(self.models.values())).dtypes.carriers
        leaves = [
            Leaf.of(name, carried(x, carriers.get(x.dtype.name, x.dtype)), x.dtype.name)
            for name, x in zip(program.state_names, program.state, strict=True)
        ]
        max_length = program.language.max_length if program.language else None
        return models, Layout(leaves, entries, max_length=max_length)


def _finished_entry(
    model: LoweredModel, leaves: int, pipeline: Pipeline
) -> tuple[LoweredModel, EntryLayout]:
    """Drops the state that an entry point does not use, and runs the last passes.

    The last `leaves` inputs and outputs of `model` are the whole state.
    """
    whole, dtypes = model.block, model.dtypes
    ins, outs = len(whole.params) - leaves, len(whole.results) - leaves
    reads, writes, in_place = _state_use(whole, ins, outs, pipeline)
    params = [*range(ins), *(ins + index for index in reads)]
    results = [*range(outs), *(outs + index for index in writes)]
    inputs = [model.input_names[i] for i in params]
    outputs = [model.output_names[i] for i in results]
    varying = [model.output_names[i] for i in results if not is_static(whole.results[i].shape)]
    kept = replace(
        dtypes,
        inputs=[dtypes.inputs[i] for i in params],
        outputs=[dtypes.outputs[i] for i in results],
    )
    own = replace(dtypes, inputs=dtypes.inputs[:ins], outputs=dtypes.outputs[:outs])
    block = pipeline.finished(Subfunction(params, results).of(whole))
    return (
        LoweredModel(block, inputs, outputs, kept, (), model.windows),
        EntryLayout(inputs, outputs, reads, writes, in_place, varying, dataclasses.asdict(own)),
    )


def _state_use(
    block: Block, ins: int, outs: int, pipeline: Pipeline
) -> tuple[list[int], list[int], list[int]]:
    """Returns the leaves that an entry point reads, writes, and can update in place.

    The state comes after the first `ins` parameters and the first `outs` results.
    """
    old, new = block.params[ins:], block.results[outs:]
    writes = [i for i in range(len(old)) if not _is_unchanged(old[i], new[i], pipeline)]
    if not writes and not outs:  # A graph needs at least one output.
        writes = [0]
    uses = readers(replace(block, results=[*block.results[:outs], *(new[i] for i in writes)]))
    in_place = [
        index
        for index in writes
        if (node := new[index].made_by("update_slice", "set_at"))
        and node.args[0] is old[index]
        and (uses[old[index]] == 1 or node.op.params.get("read_as_updated"))
        and block.results.count(new[index]) == 1
    ]
    return [index for index, leaf in enumerate(old) if uses[leaf]], writes, in_place


def _is_unchanged(old: Value, new: Value, pipeline: Pipeline) -> bool:
    """Whether a leaf comes out as it went in, but for the casts of a dtype that is only stored."""
    if (out := new.made_by("cast")) and not pipeline.target.computes_in(old.dtype):
        entered = out.args[0].made_by("cast")
        return bool(entered and entered.args[0] is old and _carries(entered.outs[0], old))
    return new is old


def _carries(carrier: Value, x: Value) -> bool:
    return bool(carrier.dtype.kind == x.dtype.kind.replace("u", "i"))
