"""The failure of one attempt at a delivery."""


class DeliveryError(Exception):
    """The message names the cause, and never the URL or any free text from the receiver."""

    def __init__(self, message: str, final: bool = False, gone: bool = False, retry_after: float = 0) -> None:
        super().__init__(message)
        self.final = final or gone  # a retry cannot help
        self.gone = gone  # the receiver answered 410
        self.retry_after = retry_after
