"""For those who run `TFLiteConverter` on what `to_tensorflow` gives."""

from jaxcross.converters.exporters.litert.overwrites import without_overwrites

__all__ = ["without_overwrites"]
