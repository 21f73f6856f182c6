"""All that is known of study stores and histories in format 1, which releases up to 0.2.1 wrote.

They differ from today's only in having no checksums, and in not listing their own folders.
"""

from pathlib import Path
from typing import Any

from shotmill.store.schema import FORMAT_KEY


def upgraded_attributes(path: Path, attributes: dict[str, Any]) -> dict[str, Any]:
    """The root attributes of the store at `path`, as they would be written today."""
    if attributes[FORMAT_KEY] != 1:
        return attributes
    numbers = [int(each.name[-5:]) for each in path.glob("curve-" + "[0-9]" * 5)]
    return attributes | {
        "curves": max(numbers, default=-1) + 1,  # so that a gap in the numbers is noticed
        "earlier_runs": sorted(each.name for each in path.glob("run-*Z")),
        "finished": "findings" in attributes,
    }
