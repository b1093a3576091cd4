"""jaxcross doctor [FLAGS]

Imports each converter's back ends in a worker, and shows their versions, or why they are missing
and how to get them. Shows the browser, its adapters and the side environments, and what checks on
devices need: execution providers, ssh and Vela. Says what jaxcross cannot do with the installed
JAX, if anything.
"""

from __future__ import annotations

import shutil
import textwrap

from absl import flags

from jaxcross.harness.cli import run_flags
from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode

_NO_SSH = "not on the PATH (apt install openssh-client)"
_NO_VELA = "not installed (pip install ethos-u-vela)"


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags that add converters to those that are tried."""
    run_flags.define_sources(values)


def main(arguments: Arguments) -> ExitCode:
    """Prints the state of each converter."""
    from jaxcross.converters.columns.names import describe_precisions
    from jaxcross.converters.runtimes import vela
    from jaxcross.converters.runtimes.hosts.environment import installed
    from jaxcross.converters.runtimes.web import servers
    from jaxcross.harness.catalog.discovery import discover
    from jaxcross.harness.matrix.environment import environment
    from jaxcross.harness.tasks import deferred
    from jaxcross.harness.workers.pool import WARMUP_SECONDS, open_pool
    from jaxcross.harness.workers.protocol import Done

    arguments.refuse_files()
    sources = run_flags.sources_of(arguments)
    machine = environment([])
    print(f"jaxcross {machine.jaxcross}, Python {machine.python}, {machine.platform}")
    print(_versions(machine.libraries), end="\n\n", flush=True)
    with open_pool(jobs=1) as pool:
        catalog, log = discover(sources, pool), pool.scratch / "doctor.log"
        outcomes = {
            name: pool.call(deferred.import_backends(sources, name), log, WARMUP_SECONDS)
            for name, entry in catalog.converters.items()
            if not entry.missing
        }
        providers = pool.call(deferred.execution_providers(), log, WARMUP_SECONDS)
        health = pool.call(deferred.jax_problems(sources), log, WARMUP_SECONDS)
    width = max(map(len, catalog.converters))
    for name, entry in catalog.converters.items():
        outcome = outcomes.get(name)
        if isinstance(outcome, Done):
            state, details = "ok", _versions(dict(catalog.in_full(name).versions))
            details += f"; {outcome.value}" if outcome.value else ""
        else:
            state, details = (
                ("broken", outcome.message) if outcome else ("missing", entry.missing or "")
            )
        details = textwrap.indent(details, " " * (width + 11)).lstrip()
        print(f"{name:{width}}  {state:7}  {details}".rstrip())
    print(f"\n{describe_precisions()}")
    print(f"\nBrowser: {servers.chromium() or servers.no_chromium()}")
    named = ", ".join(providers.value) if isinstance(providers, Done) else providers.message
    print(f"Execution providers, for the option provider: {named}")
    print(f"ssh, for the option host: {shutil.which('ssh') or _NO_SSH}")
    print(f"Vela, for an Ethos-U's share in litert@micro: {vela.program() or _NO_VELA}")
    sides = "".join(f"\n  {folder}" for folder in installed())
    print(f"Side environments:{sides or ' none yet. A column such as onnx@1.17.3 makes one.'}")
    problems = health.value if isinstance(health, Done) else [f"JAX fails here. {health.message}"]
    for problem in (*problems, *catalog.broken_plugins.values()):
        print(f"\n{problem}")
    return ExitCode.DONE


def _versions(libraries: dict[str, str]) -> str:
    """Lists the libraries. One in a side environment is named `NAME@VERSION`."""
    pairs = libraries.items()
    return ", ".join(f"{name.removesuffix(f'@{version}')} {version}" for name, version in pairs)
