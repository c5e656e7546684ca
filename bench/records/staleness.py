"""Which records may share a mean, and which are stale.

A record has a value in each of several scopes, such as the engine's version among all records of
its scale. One value per scope is current: the latest run's, or else the commonest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from ...tasks.storage import digest
from .record import Header, identity

Scope = tuple[str, str]  # what it is about, in words, and a digest of where that holds


def facets(record: Header) -> dict[Scope, str]:
    """The most telling first. What format 1 leaves unknown is left out."""
    scale, data, overrides, task, method, point, *_ = identity(record)
    values = {(f"code of {part}",): version for part, version in record["code"].items()}
    values |= {
        ("device", record["dataset"]): record["device"],
        ("precision", record["dataset"]): record["precision"],
        ("data", data, task, point): record["fingerprint"],
        ("recipe", data, task, point): record["recipe"],
    }
    known = {_scope(scale, overrides, *place): value for place, value in values.items() if value}
    line = _scope(scale, overrides, "code or settings", data, task, method, point)
    return known | {line: record["setup"]}


@lru_cache(maxsize=2**16)
def _scope(scale: str, overrides: str, what: str, *place: str) -> Scope:
    return what, digest(scale, overrides, what, place)


def current_values(headers: Iterable[Header]) -> dict[str, str]:
    """What a run notes in its folder."""
    return {scope: value for one in headers for (_, scope), value in facets(one).items()}


def stale_reasons(records: Iterable[Header], current: Mapping[str, str]) -> list[str]:
    """For each record, what about it differs from the current ones; empty if nothing does."""
    all_facets, counts = [facets(record) for record in records], defaultdict(Counter)
    for own in all_facets:
        for (_, scope), value in own.items():
            counts[scope][value] += 1
    chosen = {scope: found.most_common(1)[0][0] for scope, found in counts.items()} | dict(current)
    return [
        next((what for (what, scope), value in own.items() if value != chosen[scope]), "")
        for own in all_facets
    ]
