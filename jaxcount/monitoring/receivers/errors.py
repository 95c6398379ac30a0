"""Delivery failures."""

TIMEOUT_SECONDS = 10


class DeliveryError(Exception):
    """A receiver did not accept an event.

    Args:
        cause: The reason. It is logged and displayed, so it must not contain the URL.
        is_permanent: Whether the receiver will never accept this event, which must then not block later ones.
    """

    def __init__(self, cause: str, is_permanent: bool = False) -> None:
        super().__init__(cause)
        self.is_permanent = is_permanent
