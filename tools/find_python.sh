#!/usr/bin/env bash
# Prints the path of the first of these Python versions that is installed, or else of python3.
# Usage: tools/find_python.sh 3.13 3.12
for version in "$@"; do
    for python in "python$version" "$(pyenv prefix "$version" 2>/dev/null)/bin/python$version"; do
        "$python" -c 'import sys; print(sys.executable)' 2>/dev/null && exit 0
    done
done
echo "None of Python $* was found. Using python3." >&2
python3 -c 'import sys; print(sys.executable)'
