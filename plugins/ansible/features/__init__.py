"""Optional parts of a cluster, each with its own keys in the cluster file and its own role."""

from rayherd.plugins.ansible.features.base import Feature
from rayherd.plugins.ansible.features.gcs_storage import GcsStorage
from rayherd.plugins.ansible.features.network import Network
from rayherd.plugins.ansible.features.ports import Ports
from rayherd.plugins.ansible.features.relay import RelaySetting
from rayherd.plugins.ansible.features.runtime import Runtime
from rayherd.plugins.ansible.features.services import Services
from rayherd.plugins.ansible.features.services.standby import Standby
from rayherd.plugins.ansible.features.sessions import Sessions
from rayherd.plugins.ansible.features.tls import Tls

FEATURES: tuple[type[Feature], ...] = (
    Runtime,
    Network,
    Ports,
    Tls,
    GcsStorage,
    Standby,
    Services,
    Sessions,
    RelaySetting,
)

__all__ = ["FEATURES", "Feature"]
