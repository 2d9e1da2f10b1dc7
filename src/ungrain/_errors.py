"""The exceptions and the warning that every layer shares."""


class UngrainError(Exception):
    """A failure that the user can act on. Its message is one line that names the cause."""


class OptionError(UngrainError, ValueError):
    """An argument is out of range, or contradicts another."""


class UngrainWarning(UserWarning):
    """The work goes on, but not quite as asked."""
