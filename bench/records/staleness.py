"""Which records may go into one mean, and which are stale.

A record has a value in each of several scopes, such as the engine's version among all records of
its scale and source of data. One value per scope is current: the latest run's, or else the
commonest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...tasks.storage import digest
from .migration import across_sources
from .record import Header, identity

Scope = tuple[str, str, str, tuple[str, ...]]  # a scale, overrides, what it is about, and where


def facets(record: Header) -> dict[Scope, str]:
    """A record's value in each of its scopes, with the most telling reason to be stale first."""
    scale, data, overrides, task, method, point, *_ = identity(record)
    values: dict[tuple[str, tuple[str, ...]], str] = {}
    for part, version in record["code"].items():
        values[f"code of {part}", (data,)] = version
    for setting in ("device", "precision"):
        # A sweep over either shows its values side by side, and never in one mean.
        swept = str([record["point"].get(axis) for axis in ("device", setting)])
        values[setting, (record["dataset"], swept, data)] = record[setting]
    values["data", (data, task, point)] = record["fingerprint"]
    values["recipe", (data, task, point)] = record["recipe"]

    # What format 1 leaves unknown is empty, and is left out.
    known = {(scale, overrides, *subject): value for subject, value in values.items() if value}
    known[scale, overrides, "code or settings", (data, task, method, point)] = record["setup"]
    return known


def current_values(headers: Iterable[Header]) -> dict[str, str]:
    """The value of each scope in a run's records, which the run notes in its folder as current."""
    values = {}
    for header in headers:
        values |= facets(header)
    return {digest(*scope): value for scope, value in values.items()}


def stale_reasons(records: Sequence[Header], current: Mapping[str, str]) -> list[str]:
    """For each record, what about it differs from the current ones; empty if nothing does."""
    all_facets = [facets(record) for record in records]
    counts = defaultdict(Counter)
    for record_facets in all_facets:
        for scope, value in record_facets.items():
            counts[scope][value] += 1

    expected = {}
    for scope, values in counts.items():
        commonest, _ = values.most_common(1)[0]
        noted_earlier = current.get(digest(*across_sources(*scope)), commonest)
        expected[scope] = current.get(digest(*scope), noted_earlier)
    return [_first_difference(record_facets, expected) for record_facets in all_facets]


def _first_difference(record_facets: dict[Scope, str], expected: dict[Scope, str]) -> str:
    for scope, value in record_facets.items():
        if value != expected[scope]:
            _, _, what, _ = scope
            return what
    return ""
