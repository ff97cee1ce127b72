"""The plugin API. A plugin imports from `rayherd.api` and from nowhere else in rayherd."""

from rayherd.ansible.groups import node_groups, type_groups
from rayherd.ansible.inventories import readable_inventories
from rayherd.ansible.playbook_copies import STOCK_PLAYBOOKS, PlaybookCopies, role_files
from rayherd.ansible.private_keys import PrivateKeys, rsync_exclude
from rayherd.ansible.runner import run_playbook
from rayherd.ansible.settings import (
    VERBOSE_LOG,
    AnsibleConfig,
    connection_vars,
    inventory_name,
    literal,
    login_vars,
)
from rayherd.ansible.templates import join_file
from rayherd.api.draft import Draft, KeyPath
from rayherd.api.errors import Misconfigured, NoCapacity, ProviderError, Throttled, Unavailable
from rayherd.api.extensions import Command, Finding
from rayherd.api.hooks import API_VERSION, hookimpl
from rayherd.api.installer import (
    Container,
    Installer,
    Job,
    SecretUnavailable,
    TlsCredentials,
    file_target,
    home_relative,
)
from rayherd.api.journal import LaunchJournal
from rayherd.api.plugin import Context, setting
from rayherd.api.provider import Provider
from rayherd.api.standbys import FenceRefused, Standbys
from rayherd.api.tags import InstanceTags, TagKey
from rayherd.files.folders import cache_directory, controller_key_file, data_directory
from rayherd.files.masking import mask, names_a_credential, typed_credentials
from rayherd.files.reading import BadFile, TextLoader, check_yaml_limits, read_text, read_yaml
from rayherd.files.writing import file_name, make_private_dir, write_private
from rayherd.hints import did_you_mean, install_command
from rayherd.model.checks import HealthCheck
from rayherd.model.events import Event, Notice, Problem, Severity
from rayherd.model.heads import FORWARDER_ADDRESS, HEAD_SUFFIX, Replica, Term
from rayherd.model.install import (
    Assignment,
    Failure,
    Fault,
    HostFacts,
    Outcome,
    Stamp,
    Step,
    is_loopback,
    routable_address,
)
from rayherd.model.machines import Host, Instance, InstanceState, JoinData, LaunchRequest, Offer
from rayherd.model.spec import (
    Auth,
    ClusterSpec,
    Environment,
    Hook,
    Mount,
    NodeType,
    RunOptions,
    Secret,
)
from rayherd.playbooks.lib import host_scripts, start_commands
from rayherd.ssh.capture import SSH_FAILED
from rayherd.ssh.client import Ssh

__all__ = [
    "API_VERSION",
    "FORWARDER_ADDRESS",
    "HEAD_SUFFIX",
    "SSH_FAILED",
    "STOCK_PLAYBOOKS",
    "VERBOSE_LOG",
    "AnsibleConfig",
    "Assignment",
    "Auth",
    "BadFile",
    "ClusterSpec",
    "Command",
    "Container",
    "Context",
    "Draft",
    "Environment",
    "Event",
    "Failure",
    "Fault",
    "FenceRefused",
    "Finding",
    "HealthCheck",
    "Hook",
    "Host",
    "HostFacts",
    "Installer",
    "Instance",
    "InstanceState",
    "InstanceTags",
    "Job",
    "JoinData",
    "KeyPath",
    "LaunchJournal",
    "LaunchRequest",
    "Misconfigured",
    "Mount",
    "NoCapacity",
    "NodeType",
    "Notice",
    "Offer",
    "Outcome",
    "PlaybookCopies",
    "PrivateKeys",
    "Problem",
    "Provider",
    "ProviderError",
    "Replica",
    "RunOptions",
    "Secret",
    "SecretUnavailable",
    "Severity",
    "Ssh",
    "Stamp",
    "Standbys",
    "Step",
    "TagKey",
    "Term",
    "TextLoader",
    "Throttled",
    "TlsCredentials",
    "Unavailable",
    "cache_directory",
    "check_yaml_limits",
    "connection_vars",
    "controller_key_file",
    "data_directory",
    "did_you_mean",
    "file_name",
    "file_target",
    "home_relative",
    "hookimpl",
    "host_scripts",
    "install_command",
    "inventory_name",
    "is_loopback",
    "join_file",
    "literal",
    "login_vars",
    "make_private_dir",
    "mask",
    "names_a_credential",
    "node_groups",
    "read_text",
    "read_yaml",
    "readable_inventories",
    "role_files",
    "routable_address",
    "rsync_exclude",
    "run_playbook",
    "setting",
    "start_commands",
    "type_groups",
    "typed_credentials",
    "write_private",
]
