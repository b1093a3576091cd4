"""What a command prints of its results: coloured on a terminal, plain anywhere else."""

from jaxcross.reports.terminal.gates import failures_in_full, print_gate
from jaxcross.reports.terminal.lines import Line, print_lines
from jaxcross.reports.terminal.summary import print_summary

__all__ = ["Line", "failures_in_full", "print_gate", "print_lines", "print_summary"]
