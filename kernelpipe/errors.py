"""The errors that users are meant to read."""

import errno

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class InputError(ValueError):
    """Bad data or settings. The message names the place, the cause and the cure."""
