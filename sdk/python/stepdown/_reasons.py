"""Reasons, as exceptions and warnings."""


class Reason(Exception):
    """What is wrong, what was found, what is required, and what to do. Only `code` is stable."""

    def __init__(
        self, code: str, message: str, found: str = "", required: str = "", remedy: str = ""
    ) -> None:
        super().__init__(code, message, found, required, remedy)
        self.code = code
        self.message = message
        self.found = found or None
        self.required = required or None
        self.remedy = remedy

    def __str__(self) -> str:
        found = f" Found: {self.found}." if self.found else ""
        required = f" Required: {self.required}." if self.required else ""
        return f"{self.message} [{self.code}]{found}{required} {self.remedy}"


class Error(Reason):
    """A call failed."""

    __module__ = "stepdown"


class StepDownWarning(Reason, RuntimeWarning):
    """A backend was passed over for a reason that the user would not expect."""

    __module__ = "stepdown"
    line = ""

    def __str__(self) -> str:
        return self.line or super().__str__()
