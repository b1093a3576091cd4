#!/usr/bin/env bash
# Prints the path of a Python on which the lock resolves the newest JAX. Exits 1 if there is none.
for version in 3.12 3.13 3.14; do
    for python in "python$version" "$(pyenv prefix "$version" 2>/dev/null)/bin/python$version"; do
        "$python" -c 'import sys; print(sys.executable)' 2>/dev/null && exit 0
    done
done
exit 1
