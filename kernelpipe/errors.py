"""The errors that users are meant to read."""


class InputError(ValueError):
    """Bad data or settings. The message names the place, the cause and the cure."""
