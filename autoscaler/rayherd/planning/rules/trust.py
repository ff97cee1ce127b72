"""Whether this controller's files may change the cluster."""

from __future__ import annotations

from collections.abc import Iterable

from rayherd.model.spec import ClusterSpec
from rayherd.planning.decisions import RemovalRefused
from rayherd.planning.text import digest
from rayherd.planning.view import ClusterView

#: The pin that says whether the last `up` had -e. The values are only in its revision.
HAS_EXTRA_VARS = "extra vars"


def edition_of(spec: ClusterSpec, revision_id: str, hosts: Iterable[str]) -> str:
    """A hash of all that the files ask for. It is the same in every clone."""
    limits = {name: (t.min_workers, t.max_workers) for name, t in spec.node_types.items()}
    apps = {name: (app.digest, str(app.restart)) for name, app in spec.apps.items()}
    names = "\n".join(sorted(hosts))
    parts = (revision_id, spec.min_workers, spec.max_workers, limits, apps, names)
    return digest(*parts, *filter(None, [spec.services]))


def is_behind(view: ClusterView) -> bool:
    """Whether another controller has applied files that this one's were not made from.

    As in git, an edit counts only if it was made to the cluster's own edition.
    """
    record, edition = view.record, view.seen.edition
    if view.policy.trusts_edits or not (view.is_wanted and edition and record.edition):
        return False
    lacks_variables = record.pins.get(HAS_EXTRA_VARS) == "yes" and not view.spec.extra_vars
    return lacks_variables or record.edition not in (edition, record.own_edition)


def follows_the_files(view: ClusterView) -> bool:
    """Whether `seen.latest` is to be trusted. The provider completes it, and `down` skims it."""
    complete = view.sees_provider and not view.seen.spec_incomplete and view.policy.may_start_nodes
    return view.is_wanted and complete and _are_usable(view)


def may_act_on_edits(view: ClusterView) -> bool:
    """The one gate before an edit drains a worker or stops an application."""
    return view.policy.trusts_edits or (_are_usable(view) and not view.decided(RemovalRefused))


def _are_usable(view: ClusterView) -> bool:
    return not (view.seen.files_broken or view.seen.unbuilt or is_behind(view))
