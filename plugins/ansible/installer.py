"""The installer's face to rayherd. What only a job needs is imported late, to keep cron quick."""

from __future__ import annotations

import base64
import contextlib
import shlex
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from rayherd.api import (
    Assignment,
    ClusterSpec,
    Container,
    Context,
    Draft,
    Finding,
    HealthCheck,
    Host,
    HostFacts,
    Installer,
    Instance,
    Job,
    Mount,
    NodeType,
    Notice,
    Outcome,
    Severity,
    Stamp,
    Standbys,
    Step,
    TlsCredentials,
    file_name,
    host_scripts,
    inventory_name,
    make_private_dir,
    mask,
    routable_address,
    setting,
)
from rayherd.plugins.ansible.features import FEATURES
from rayherd.plugins.ansible.features.base import Feature, Need
from rayherd.plugins.ansible.probe import Prober, check_call, from_proc_net, variables_from
from rayherd.plugins.ansible.revision.fingerprints import AnsibleInputs, stamp_of
from rayherd.plugins.ansible.revision.inputs import Inputs
from rayherd.plugins.ansible.revision.mount_hashes import digest
from rayherd.plugins.ansible.revision.mounts import Mounts
from rayherd.plugins.ansible.revision.operator_tasks import check_tasks
from rayherd.plugins.ansible.run.secrets import check_secrets, read_secrets
from rayherd.plugins.ansible.upgrade import format_1, format_2

if TYPE_CHECKING:
    from rayherd.plugins.ansible.run.inventory import DesiredInventory

#: More would not have begun when the job comes, which then logs in by itself.
_EARLY_LOGINS = 16
_RECORD_TIMEOUT_S = 40
_STEP_OF_ROLE = {"setup": Step.SETUP, "ray_start": Step.START}


class AnsibleInstaller(Installer):
    type = "ansible"
    schema: ClassVar[Mapping[str, Any]] = {
        "max_hosts_in_flight": setting(
            "integer", "Hosts that one job works on at once; about 10 MB each. Default 64.", min=1
        )
    }
    cluster_schema = {key: rules for f in FEATURES for key, rules in f.cluster_schema.items()}  # noqa: RUF012
    node_type_schema = {key: rules for f in FEATURES for key, rules in f.node_type_schema.items()}  # noqa: RUF012

    join_keys = tuple(key for f in FEATURES if f.has_join_prelude for key in f.cluster_schema)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._inputs, self._mounts = Inputs(context), Mounts(context)
        self._features = [feature(context) for feature in FEATURES]
        renamed_stamps = partial(format_1.renamed_stamps, context)
        self._prober = Prober(self.spec, self._features, renamed_stamps)
        self._in_flight: int = self.spec.installer.get("max_hosts_in_flight", 64)
        if context.starting:
            # Remembered, as cron may have to start the head again.
            context.storage["disable_usage_stats"] = self.spec.run_options.disable_usage_stats

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        check_secrets(draft)
        check_tasks(draft)
        for feature in FEATURES:
            feature.prepare(draft)

    # What hosts should have

    def fingerprints(self, node_type: str) -> Stamp:
        return self._stamp(node_type)

    def host_fingerprints(self) -> Mapping[str, Stamp]:
        listed = {} if self._inputs.is_of_format_2 else self._inputs.all
        stamps = {
            host: (self._stamp(name, host), self._stamp(name))
            for name, hosts in listed.items()
            for host in hosts
            if host
        }
        return {host: own for host, (own, of_its_type) in stamps.items() if own != of_its_type}

    def pins(self, nodes: Sequence[Instance], key: str, afresh: bool) -> Mapping[str, str]:
        from rayherd.plugins.ansible.revision.pins import image_pins, secret_pins

        if afresh and self._inputs.uses_variables:
            self._inputs.variables.forget_dynamic()
        pins = self._mounts.pins((node.host for node in nodes if node.host), afresh)
        pins |= secret_pins(self.context, key, afresh)
        pins |= image_pins(self.context, self._prober, nodes, afresh)
        return pins | self._names_of_format_2(pins) if self.spec.old_defaults else pins

    def unbuilt(self) -> str:
        return next(filter(None, (feature.unbuilt() for feature in self._features)), "")

    def _stamp(self, node_type: str, host: str = "") -> Stamp:
        if self._inputs.is_of_format_2:
            return self._old_stamp(node_type)
        wanted, by_host = self.spec.node_types[node_type], self._inputs.all[node_type]
        own: AnsibleInputs = {
            phase: (value or [], []) for phase, value in by_host.get(host, by_host[""]).items()
        }
        later = self._by_phase(lambda feature: feature.inputs(wanted))
        stamp = stamp_of(self.spec, wanted, self._mounts.digest, own, later)
        return format_2.renamed(stamp, self.spec.pins) if self.spec.old_defaults else stamp

    def _old_stamp(self, node_type: str) -> Stamp:
        wanted = self.spec.node_types[node_type]
        later = self._by_phase(lambda feature: feature.old_inputs(wanted))
        return format_2.OldInputs(self._inputs).stamp(wanted, self._mounts.old_digest, later)

    def _names_of_format_2(self, pins: Mapping[str, str]) -> dict[str, str]:
        """They are noted once, before the files are edited again."""
        format_1.note_old_stamps(self._inputs, self.context, lambda: self._mounts.old_digest)
        if format_2.NOTED in self.spec.pins:
            return {
                k: v for k, v in self.spec.pins.items() if k.startswith(("was ", format_2.NOTED))
            }
        new = type(self)(replace(self.context, spec=replace(self.spec, pins=pins)))
        hosts = [(name, host) for name, listed in new._inputs.all.items() for host in listed]
        old = {name: self._old_stamp(name) for name in self.spec.node_types}
        return format_2.old_names([(new._stamp(name, host), old[name]) for name, host in hosts])

    def _by_phase(self, value: Callable[[Feature], object]) -> dict[str, list[object]]:
        return {str(p): [value(f) for f in self._features if f.phase is p] for p in Step}

    def shared_settings(self) -> str:
        inputs = [feature.shared_inputs() for feature in self._features]
        return digest("shared", self.spec.auth_mode == "disabled", *filter(None, inputs))

    def join_prelude(self, node_type: str) -> str:
        return "\n".join(f.join_prelude(self.spec.node_types[node_type]) for f in self._features)

    def snapshot(self, directory: Path) -> ClusterSpec:
        from rayherd.plugins.ansible.revision.snapshot import snapshot

        return snapshot(self._inputs, self._mounts, directory)

    def restore(self, snapshot: ClusterSpec) -> None:
        from rayherd.plugins.ansible.revision.snapshot import link_the_rest

        if folder := snapshot.snapshot_dir:
            self._mounts.take_from(folder)
            if any(node_type.hooks for node_type in snapshot.node_types.values()):
                link_the_rest(self.spec.path.parent, folder, {self.spec.path.parent / "playbooks"})

    def overrides(self) -> Sequence[str]:
        copies = self._inputs.copies
        edited = (
            f"{copies.copies[part]} is used in place of the stock {part}." for part in copies.edits
        )
        unrelated = (
            f"{path} is not a copy made by `rayherd playbooks eject`, so it replaces nothing."
            for path in copies.unrelated()
        )
        return [*edited, *unrelated]

    # Changing hosts

    def apply(self, assignments: Sequence[Assignment], job: Job) -> None:
        from rayherd.plugins.ansible.run.job import InstallJob

        if assignments:
            parts = (self._inputs, self._mounts, self._prober, job, self._in_flight)
            InstallJob(*parts, self._variables, self.fingerprints).run(assignments)

    def export(self, instances: Sequence[Instance], directory: Path) -> Sequence[str]:
        from rayherd.plugins.ansible.run.export import Export

        return Export(self._desired(instances, directory, is_export=True), directory).write()

    def selection(self, instances: Sequence[Instance]) -> tuple[set[str], set[Step]]:
        lines: list[str] = []
        self._play_once(
            instances,
            "",
            ["--list-hosts", "--list-tasks"],
            lambda e: lines.append(e.get("stdout", "")),
        )
        listed = {line.strip() for text in lines for line in text.splitlines()}
        roles = {line.partition(" : ")[0] for line in listed}
        ids = {instance.id for instance in instances if inventory_name(instance.name) in listed}
        return ids, {step for role, step in _STEP_OF_ROLE.items() if role in roles}

    def run_once(
        self, instances: Sequence[Instance], token: str, say: Callable[[str], None]
    ) -> bool:
        from rayherd.plugins.ansible.run.batch import hidden_texts

        hidden = hidden_texts(self._inputs, token, read_secrets(self.spec, with_head=True))
        results = []

        def on_event(event: Mapping[str, Any]) -> None:
            if text := event.get("stdout", "").replace("\r\n", "\n").strip("\n"):
                say(mask(text, hidden))
            if event["event"] == "playbook_on_stats":
                results.append(
                    not event["event_data"]["failures"] and not event["event_data"]["dark"]
                )

        self._play_once(instances, token, ["--check"] * self.spec.run_options.check, on_event)
        return bool(results) and all(results)

    def _play_once(
        self,
        instances: Sequence[Instance],
        token: str,
        flags: list[str],
        on_event: Callable[[Mapping[str, Any]], None],
    ) -> None:
        from rayherd.plugins.ansible.run.play import Play

        options, secrets = self.spec.run_options, read_secrets(self.spec, with_head=True)
        arguments = [f"--limit={options.limit or 'rayherd_job'}", *flags]
        arguments += [f"--tags={tag}" for tag in options.tags or ["all"]]
        arguments += [f"--skip-tags={tag}" for tag in options.skip_tags]
        with tempfile.TemporaryDirectory() as folder:
            inventory = self._desired(instances, make_private_dir(Path(folder, "run")))
            Play(inventory, "site.yml", token, secrets).run(arguments, on_event)

    def _desired(
        self, instances: Sequence[Instance], folder: Path, is_export: bool = False
    ) -> DesiredInventory:
        """For a run in which the playbook itself finds out what is due."""
        from concurrent.futures import ThreadPoolExecutor

        from rayherd.plugins.ansible.run.inventory import DesiredInventory, Member
        from rayherd.plugins.ansible.run.mount_sources import MountSources

        head = next((instance.host for instance in instances if instance.is_head), None)

        def member(instance: Instance) -> Member:
            probe = self._prober.probe(instance, head)
            instance, facts = replace(instance, host=probe.host), probe.outcome.facts
            need = Need(facts, (), self._prober.ssh, folder, is_export)
            variables = self._variables(instance, need) | variables_from(probe.found)
            if (restart := self.spec.run_options.restart.get(instance.id)) is not None:
                variables["rayherd_restart"] = restart
            if (
                checks := not instance.is_head
                and self.spec.node_types[instance.node_type].health_checks
            ):
                variables["health_checks_calls"] = list(map(check_call, checks))
            return Member(instance, Stamp(), facts, variables)

        list(self.build())
        for feature in self._features:
            feature.make_credentials()
        with ThreadPoolExecutor(self._in_flight) as threads:
            members = list(threads.map(member, instances))
        stamps = (self._stamp(m.instance.node_type, m.instance.name).on(m.host) for m in members)
        members = [replace(m, wanted=stamp) for m, stamp in zip(members, stamps, strict=True)]
        mounts = MountSources(
            self._mounts, self._prober, [m.host for m in members], folder / "mounts"
        )
        facts = next((m.facts for m in members if m.instance.is_head), None)
        address = head and (routable_address(head, facts) or head.internal_address or head.address)
        return DesiredInventory(
            self._inputs, self._prober, members, head, address or "", folder, mounts
        )

    def _variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        unused: list[str] = []
        variables = {
            "rayherd_disable_usage_stats": self.context.storage.get("disable_usage_stats", False),
            "rayherd_unused_files": unused,
        }
        for feature in self._features:
            variables |= (own := feature.variables(instance, need))
            unused += feature.unused_files(instance, own)
        return variables

    def kill_ray(self, instance: Instance, hard: bool) -> bool:
        return bool(self._prober.call(instance, ["kill_ray", "hard" if hard else ""])["gone"])

    # Asking hosts

    def inspect(self, instances: Sequence[Instance], head: Host | None) -> Iterator[Outcome]:
        from concurrent.futures import ThreadPoolExecutor, as_completed

        with ThreadPoolExecutor(self._in_flight) as threads:
            probes = [threads.submit(self._prober.probe, instance, head) for instance in instances]
            yield from (probe.result().outcome for probe in as_completed(probes))

    def expect(self, hosts: Sequence[Host]) -> None:
        from rayherd.plugins.ansible.run.job import LOGIN_PACE_S

        # At the pace of the CPU, so that they do not slow the head's, which everything waits for.
        for turn, host in enumerate(hosts[: min(self._in_flight, _EARLY_LOGINS)]):
            # The head goes first, as a jump host may turn away part of a crowd.
            opening = threading.Timer(0.05 + turn * LOGIN_PACE_S, self._prober.ssh.connect, [host])
            opening.daemon = True
            opening.start()

    def check_health(self, instance: Instance, checks: Sequence[HealthCheck]) -> dict[str, str]:
        return self._prober.check_health(instance, checks)

    def wait_for_exit(self, instance: Instance, ray_node_id: str) -> bool:
        return self._prober.wait_for_exit(instance, ray_node_id)

    def read_token(self, head: Instance) -> str | None:
        return next(iter(self._prober.call(head, ["report_token"])["token"]), None)

    def read_file(self, instance: Instance, name: str) -> bytes:
        found = self._prober.call(instance, ["report_file", name])["file"]
        return base64.b64decode("".join(found[-1:]))

    def discard_credentials(self, instances: Sequence[Instance]) -> Collection[str]:
        from concurrent.futures import ThreadPoolExecutor

        files = ["token", *(name for feature in self._features for name in feature.credentials)]

        def fails(instance: Instance) -> bool:
            return not self._prober.call(instance, ["discard_credentials", *files], 60)["end"]

        with ThreadPoolExecutor(self._in_flight) as threads:
            for heads in (True, False):
                own = [instance for instance in instances if instance.is_head is heads]
                failed = [i.name for i, f in zip(own, threads.map(fails, own), strict=True) if f]
                if failed and heads:
                    raise OSError(f"{failed[0]} has kept the old credentials. Try again.")
        for feature in self._features:
            feature.discard_credentials()
        return failed

    def follow_head(self, head: Instance, facts: HostFacts) -> bool:
        def read(name: str) -> str:
            return self.read_file(head, name).decode(errors="replace")

        return any([feature.follow_head(facts, read) for feature in self._features])  # noqa: C419

    def connected_addresses(self, host: Host, port: int) -> set[str] | None:
        found = self._prober.call(host, ["report_connections", str(port)])
        return set(map(from_proc_net, found["peer"])) - {*found["client"]} if found["end"] else None

    def closed_ports(
        self, source: Host, targets: Sequence[tuple[str, int]]
    ) -> set[tuple[str, int]]:
        words = [str(part) for target in targets for part in target]
        closed = self._prober.call(source, ["report_closed_ports", *words])["closed"]
        return {(address, port) for address, port in targets if f"{address} {port}" in closed}

    def lease(self, head: Host, holder: str, seconds: float, force: bool = False) -> str | None:
        call = ["take_lease", holder, str(int(seconds)), "yes" if force else ""]
        return next(iter(self._prober.call(head, call)["holder"]), None)

    def read_record(self, head: Instance, name: str) -> str | None:
        found = self._prober.call(head, ["report_record", file_name(name)], _RECORD_TIMEOUT_S)
        return (
            base64.b64decode(found["record"][-1][1:]).decode(errors="replace")
            if found["record"]
            else None
        )

    def write_record(
        self, head: Instance, files: Mapping[str, str | None], newest: int, holder: str
    ) -> bool:
        words = [word for name, text in files.items() for word in (file_name(name), text or "")]
        call = ["write_record", str(newest), holder, *words]
        found = self._prober.call(head, call, _RECORD_TIMEOUT_S)
        if not found["written"]:
            raise OSError(f"{head.name}: {found.last('failed').split(' ', 3)[-1] or 'no answer'}")
        return found.last("written") == "yes"

    def standbys(self) -> Standbys:
        from rayherd.plugins.ansible.probe.standbys import SshStandbys

        return SshStandbys(self.context, self._prober)

    def reboot(self, instance: Instance, only_check: bool = False) -> str:
        found = self._prober.call(instance, ["reboot_host", "yes" * only_check])
        return "" if found["end"] else found.cause or "it does not answer"

    def tell_drivers(self, head: Instance, events: Sequence[str]) -> None:
        self._prober.call(head, ["tell_drivers", *events], timeout=5)

    def ray_log_folder(self, instance: Instance) -> str:
        found = self._prober.call(instance, ["report_log_folder"])["log_folder"]
        return found[-1] if found else super().ray_log_folder(instance)

    # For the other commands

    def notices(self, head: HostFacts | None) -> Sequence[Notice]:
        return [notice for feature in self._features for notice in feature.notices(head)]

    def gcs_credentials(self) -> TlsCredentials | None:
        return next(filter(None, (feature.gcs_credentials() for feature in self._features)), None)

    def read_gcs_credentials(self, head: Instance) -> TlsCredentials | None:
        files = self._prober.call(head, ["inside", "report_gcs_credentials"])["credential"]
        if len(files) != 3:
            return None
        authority, certificate, key = map(base64.b64decode, files)
        return TlsCredentials(authority, certificate, key)

    def build(self) -> Iterator[str]:
        # Here it has no time limit, and the passes then find the hashes in the cache.
        with contextlib.suppress(OSError):  # The pass reports a mount that cannot be read.
            self._mounts.read_all()
        for feature in self._features:
            yield from feature.build()

    def check_host(self, instance: Instance) -> Sequence[Finding]:
        findings = []
        for feature in self._features:
            script = feature.doctor_script(instance)
            if script and (failed := self._prober.call(instance, script).last("failed")):
                cause, _, fix = failed.split(" ", 3)[-1].rpartition(". ")
                cause = f"{cause[:1].upper()}{cause[1:]}."
                findings.append(
                    Finding(instance.name, Severity.ERROR, feature.role, cause, f"{fix}.")
                )
        return findings

    def container(self, instance: Instance) -> Container | None:
        docker = self.spec.node_types.get(instance.node_type, NodeType("")).docker
        engine = "podman" if docker.get("use_podman") else "docker"
        return Container(engine, docker["container_name"]) if docker else None

    def activation(self) -> str:
        declared = self.spec.environment
        if not (declared.conda or declared.venv):
            return ""
        call = shlex.join(["activate", declared.conda, declared.venv])
        return host_scripts.with_functions(f"{call} || exit")

    def node_environment(self, instance: Instance) -> str:
        found = self._prober.call(instance, ["report_drop_ins"])["drop_ins"]
        return base64.b64decode("".join(found[-1:])).decode(errors="surrogateescape")

    def secrets(self) -> dict[str, str]:
        return read_secrets(self.spec)

    def mount_location(self, instance: Instance, mount: Mount) -> str:
        from rayherd.plugins.ansible.run.mount_sources import bound_from

        if self.container(instance):
            return f"~/{self._prober.node(instance)['folder']}/{bound_from(self.spec, mount)}"
        return super().mount_location(instance, mount)
