class SeamgateError(Exception):
    """Stops the agent. It is never turned into a tool result."""


class GateError(SeamgateError):
    """The gate gave no verdict, so nothing further ran and nothing was released."""


class Unreachable(GateError):
    """The gate could not be started or reached, or did not answer in time."""


class Denied(SeamgateError):
    """Policy denied a request to the model, or its reply."""


class Paused(SeamgateError):
    """Something waits for approval at a place where the framework cannot suspend."""

    def __init__(self, message: str, approval: str | None = None) -> None:
        super().__init__(message)
        self.approval = approval


class Ungovernable(SeamgateError):
    """The agent is set up in a way that would bypass the gate."""

    @classmethod
    def tool(cls, name: object) -> "Ungovernable":
        return cls(f"the tool {name} runs where the gate cannot stop it; replace it with a function tool")


class DidNotHappen(Exception):
    """Raised by a tool that is sure it had no effect. Its budget, key and approval are given back."""
