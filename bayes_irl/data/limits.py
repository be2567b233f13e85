"""The largest input that the package takes. Past these it refuses before allocating."""

from bayes_irl.errors import InputError

LIMITS = {
    "state-action pairs": 50_000_000,
    "transition probabilities": 200_000_000,
    "array entries": 500_000_000,
    # A dense fit of so many takes 5 GB and many minutes.
    "flags of items in pairings": 50_000_000,
    "rows in memory": 100_000_000,
    "bytes of text or workbook": 1_000_000_000,
    "built states": 2_000_000,
    "bins": 10_000,
}


def check_size(size: float, what: str, where: str, remedy: str) -> None:
    if size > LIMITS[what]:
        raise InputError(
            f"{where}: {size:,.0f} {what} is past the limit of {LIMITS[what]:,}. {remedy}"
        )
