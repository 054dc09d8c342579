"""Errors that a user can act on. The command prints them as one message, with no traceback."""


class UserError(Exception):
    """`str(error)` may quote ids and values, so it is for the terminal; `public` is safe to log."""

    def __init__(self, message: str, public: str | None = None, subject: tuple[str, str] | None = None) -> None:
        """`subject` is the site and id of the one whose own values are at fault."""
        super().__init__(message)
        self.subject = subject
        self.public = message if public is None else public


class InputError(UserError):
    """A table, a setting or a formula is wrong. Trying again will not help."""


class StoreError(UserError):
    """A cohort, run or checkpoint is absent, damaged, too new or taken."""
