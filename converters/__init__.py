"""Converters: the columns of the matrix. Nothing here imports a back end until it is used."""
