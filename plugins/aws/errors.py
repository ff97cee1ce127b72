"""EC2's error codes, sorted by how rayherd should react."""

from __future__ import annotations

from rayherd.api import Misconfigured, NoCapacity, ProviderError, Throttled, Unavailable

#: Limits of the whole region: another zone would be refused too.
QUOTAS = {
    "InstanceLimitExceeded",
    "MaxSpotInstanceCountExceeded",
    "VcpuLimitExceeded",
    "VolumeLimitExceeded",
}
_SHORTAGES = {
    "ReservationCapacityExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "Unsupported",  # The zone does not have the instance type.
}
_THROTTLES = {"RequestLimitExceeded", "RequestThrottled", "Throttling", "ThrottlingException"}
_PASSING = {
    "ConcurrentTagAccess",
    "IdempotentParameterMismatch",  # The first try did launch; its machines will show.
    "IncorrectInstanceState",
    "IncorrectState",
    "InvalidInstanceID.NotFound",
    "RequestTimeout",
}
BAD_CREDENTIALS = {
    "AuthFailure",
    "ExpiredToken",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
}


def classify(operation: str, code: str, message: str, status: int) -> ProviderError:
    text = f"EC2 {operation}: {code}: {message.rstrip('.')}."
    # The code comes first: EC2 sends shortages and throttles with a 5xx status.
    if code in QUOTAS or code in _SHORTAGES or code.startswith("Insufficient"):
        return NoCapacity(text)
    if code in _THROTTLES or status == 429:
        return Throttled(text)
    if code in _PASSING or status >= 500 or status == 408:
        return Unavailable(text)
    if code in BAD_CREDENTIALS:
        return Misconfigured(f"{text} Check the controller's AWS credentials and its clock.")
    if code == "UnauthorizedOperation":
        return Misconfigured(f"{text} Allow ec2:{operation} to the controller's IAM identity.")
    return Misconfigured(f"{text} Check the cluster file against the AWS account.")


def code_of(error: ProviderError) -> str:
    """EC2's code behind an error from `Ec2`; empty if EC2 gave none."""
    response = getattr(error.__cause__, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""
