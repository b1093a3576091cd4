"""The suite `libraries/*`: unmodified models from other projects."""
