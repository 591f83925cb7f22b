"""How a fast engine declines a model."""


class NoShortcutError(Exception):
    """A fast engine is not exact for this model. The message says why."""
