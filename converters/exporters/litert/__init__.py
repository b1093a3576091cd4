"""LiteRT files, written with the flatbuffer schema that ai-edge-litert ships."""
