"""A warehouse's roots: its main location, and those in its `extra-locations` option."""

from collections.abc import Mapping
from itertools import combinations

from lakepact_common.errors import BadRequestError
from lakepact_iceberg.io import locations

EXTRA_LOCATIONS = "extra-locations"
MAX_EXTRA_LOCATIONS = 100


def of(location: str, options: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the roots, with the main location first. The options have been validated."""
    extra = options.get(EXTRA_LOCATIONS)
    return (location, *extra.split(",")) if extra else (location,)


def normalize_option(location: str, value: str) -> str:
    """Validates the `extra-locations` of a warehouse at `location`, and returns them in normal form."""
    listed = value.split(",")
    if len(listed) > MAX_EXTRA_LOCATIONS:
        raise BadRequestError(f"A warehouse has at most {MAX_EXTRA_LOCATIONS} extra locations")
    main = locations.normalize(location)
    extra = [locations.normalize(root.strip()) for root in listed]
    for root in extra:
        if not share_storage(root, main):
            raise BadRequestError(
                f"{root} is not on the same kind of storage, or in the same account or cluster, as {main}"
            )
    resolved = [(root, locations.resolve(root)) for root in (main, *extra)]
    for (one, one_resolved), (other, other_resolved) in combinations(resolved, 2):
        if locations.overlap(one_resolved, other_resolved):
            raise BadRequestError(f"A warehouse's locations cannot overlap, but {one} and {other} do")
    return ",".join(extra)


def share_storage(one: str, other: str) -> bool:
    """Returns whether one set of storage options can serve both locations, which are in normal form."""
    return _scheme_and_account(one) == _scheme_and_account(other)


def _scheme_and_account(location: str) -> tuple[str, str]:
    scheme, _, authority = location.split("/")[:3]
    if locations.is_on_hdfs(location):
        return scheme, authority
    return scheme, authority.partition("@")[2]  # only an ADLS location names its account
