"""A progress bar that only shows once work has proved to be long."""

from tqdm import tqdm

PATIENCE_SECONDS = 2


def progress_bar(description: str, total: int | None, unit: str, show: bool = True) -> tqdm:
    return tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        delay=PATIENCE_SECONDS,
        mininterval=0.5,
        leave=False,
        disable=not show,
    )
