"""Settles a column's decimal mark and its order of dates.

The caller's word comes first, then what the column's cells prove, then the `conventions` that the
table's other columns prove. What is still in doubt is refused.
"""

import re

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.cells import ADDRESS, Evidence


def refusal(name: str, problem: str, remedy: str) -> InputError:
    """Returns the error for a column whose values cannot be read."""
    return InputError(f"The column {name!r} {problem}. {remedy}.")


def decimal(name: str, seen: Evidence, mark: str | None, conventions: set[str]) -> str | None:
    """Returns the decimal mark, or `None` if the cells are not numbers after all."""
    if not mark and "no_address" not in seen and re.match(ADDRESS, seen.get("number", "")):
        return None  # 192.168.100.200 is not read as thousands.
    own, proven = seen.keys() & {"point", "comma"}, conventions & {"point", "comma"}
    if not mark:
        if "semicolons" in conventions:
            options = own or proven
        elif own == {"point"} or not seen.keys() & {"has_comma", "dotted"}:
            is_doubted = not own and proven == {"comma"}
            options = set() if is_doubted else {"point"}
        else:  # Among decimal points, 1,2 may well be a list.
            options = own | proven | ({"point"} if "either_point" in seen else set())
        doubts = [seen[k] for k in ("comma", "either_comma", "either_point") if k in seen]
        if len(options) != 1 and doubts:
            raise refusal(
                name,
                f"holds {doubts[0]!r}, and the table does not settle whether its decimal mark "
                "is a point or a comma",
                f"Pass decimal='.' or decimal=',', or dtypes={{{name!r}: 'string'}}",
            )
        mark = "," if options == {"comma"} else "."
    return None if seen.keys() & ({"comma", "dotted"} if mark == "." else {"point"}) else mark


def day_first(name: str, seen: Evidence, given: bool | None, conventions: set[str]) -> bool:
    """Tells whether a column's dates have the day before the month."""
    orders = seen.keys() & {"day_first", "month_first"}
    if given is not None:
        orders.add("day_first" if given else "month_first")
    if len(orders) == 2:
        found = " and ".join(repr(seen[order]) for order in sorted(orders) if order in seen)
        raise refusal(
            name,
            f"holds {found}, so its dates do not all have the "
            f"{'month' if given is False else 'day'} first",
            f"Correct them or day_first=, or pass dtypes={{{name!r}: 'string'}}",
        )
    orders = orders or conventions & {"day_first", "month_first"}
    if len(orders) != 1 and "either_first" in seen:
        raise refusal(
            name,
            f"holds dates such as {seen['either_first']!r}, which may have the day or the "
            "month first",
            "Pass day_first=True or day_first=False",
        )
    return orders == {"day_first"}
