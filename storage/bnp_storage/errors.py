"""Errors that a user can act on. The command prints them as one message, with no traceback."""


class UserError(Exception):
    """`str(error)` may quote ids and values, so it is for the terminal; `public` is safe to log."""

    def __init__(self, message: str, public: str | None = None) -> None:
        super().__init__(message)
        self.public = message if public is None else public


class InputError(UserError):
    """A table, a setting or a formula is wrong. Trying again will not help."""


class StoreError(UserError):
    """A cohort, run or checkpoint is absent, damaged, too new or taken."""
