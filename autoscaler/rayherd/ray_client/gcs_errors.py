"""Apart from the client, so that naming an error does not load gRPC."""


class GcsError(Exception):
    """The GCS could not be asked."""


class WrongToken(GcsError):
    """It answered, and refused the token."""


class NoAnswer(GcsError):
    """A call ran out of time."""


class Frozen(GcsError):
    """A call that was made on the head itself ran out of time, so no network is to blame."""
