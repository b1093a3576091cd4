"""Emulates the dtypes that a target lacks, in arrays of dtypes that it has: their carriers.

Narrow floats are float32 values, rounded after every op. Narrow integers are int32 values.
uint32 and uint64 are the same bits in int32 and int64, or for WebGL two halves. Complex numbers are
two real arrays, and a random key is one array for each of its words.
"""
