"""What a command shows while it works. All of it goes to standard error."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich import progress
from rich.console import Console


def print_status(message: str) -> None:
    Console(stderr=True).print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback for (completed, total). A log file gets a line for each tenth, not a bar."""
    console = Console(stderr=True)
    remaining = progress.TimeRemainingColumn()
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), remaining, "left"
    tenths = 0
    with progress.Progress(
        description, *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(description, total=None)

        def update_progress(completed: int, total: int) -> None:
            nonlocal tenths
            bar.update(task, completed=completed, total=total)
            if (
                not console.is_terminal
                and 1 < completed < total
                and 10 * completed // total > tenths
            ):
                tenths = 10 * completed // total
                print_status(
                    f"{description}: {completed}/{total}, {remaining.render(bar.tasks[0])} left"
                )

        yield update_progress


def announce_compilation() -> AbstractContextManager[None]:
    """Print a notice if numba compiles. Imports numba, which the network alone never needs."""
    from napari_retseg.core.jit import compile_notice

    return compile_notice(print_status)
