"""Which records may go into one mean, and which are stale.

A record has a value in each of several scopes, such as the engine's version among all records of
its scale and source of data. One value per scope is current: the latest run's, or else the
commonest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from ...tasks.storage import digest
from .record import Header, identity

Scope = tuple[str, str]  # what it is about, in words, and a digest of where that holds


def facets(record: Header, by_source: bool = True) -> dict[Scope, str]:
    """A record's value in each of its scopes, with the most telling reason to be stale first.

    Without `by_source`, they are the scopes that earlier releases noted, which span all sources.
    """
    scale, data, overrides, task, method, point, *_ = identity(record)
    source = (data,) if by_source else ()
    values: dict[tuple[str, ...], str] = {}
    for part, version in record["code"].items():
        values[f"code of {part}", *source] = version
    for setting in ("device", "precision"):
        swept = _swept_values(record, setting)
        values[setting, record["dataset"], swept, *source] = record[setting]
    values["data", data, task, point] = record["fingerprint"]
    values["recipe", data, task, point] = record["recipe"]

    # What format 1 leaves unknown is empty, and is left out.
    known = {_scope(scale, overrides, *place): value for place, value in values.items() if value}
    known[_scope(scale, overrides, "code or settings", data, task, method, point)] = record["setup"]
    return known


def _swept_values(record: Header, setting: str) -> str:
    """A sweep over the device or the precision shows them side by side, and never in one mean."""
    return str([record["point"].get(axis) for axis in ("device", setting)])


@lru_cache(maxsize=2**16)
def _scope(scale: str, overrides: str, what: str, *place: str) -> Scope:
    return what, digest(scale, overrides, what, place)


def current_values(headers: Iterable[Header]) -> dict[str, str]:
    """The value of each scope in a run's records, which the run notes in its folder as current."""
    values = {}
    for header in headers:
        for (_, scope), value in facets(header).items():
            values[scope] = value
    return values


def stale_reasons(records: Sequence[Header], current: Mapping[str, str]) -> list[str]:
    """For each record, what about it differs from the current ones; empty if nothing does."""
    all_facets = [facets(record) for record in records]
    expected = _commonest_values(all_facets)
    for record, scopes in zip(records, all_facets, strict=True):
        if any(scope not in current for _, scope in scopes):
            for (_, scope), (_, wider) in zip(scopes, facets(record, False), strict=True):
                expected[scope] = current.get(wider, expected[scope])
    expected |= current
    return [_first_difference(record_facets, expected) for record_facets in all_facets]


def _commonest_values(all_facets: list[dict[Scope, str]]) -> dict[str, str]:
    counts = defaultdict(Counter)
    for record_facets in all_facets:
        for (_, scope), value in record_facets.items():
            counts[scope][value] += 1
    return {scope: values.most_common(1)[0][0] for scope, values in counts.items()}


def _first_difference(record_facets: dict[Scope, str], expected: dict[str, str]) -> str:
    for (what, scope), value in record_facets.items():
        if value != expected[scope]:
            return what
    return ""
