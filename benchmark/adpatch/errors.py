"""What can go wrong, and the exit code that says so."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    NOT_COMPARABLE = 4


class InputError(Exception):
    """Bad input. Each problem names the thing, the cause and the way out.

    The command line prints the problems and exits with 2. A sampler may raise it too.

    Args:
        *problems: One message for each problem. They are kept in the attribute `problems`.

    Example:
        ```python
        raise adpatch.InputError("atlas.nii: marks nothing; give an image with a region in it")
        ```
    """

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(dict.fromkeys(problems))

    def __str__(self) -> str:
        return "\n".join(self.problems)


class IncompleteError(Exception):
    """A run that left work undone. Its message says what is missing and why, and the command line exits with 3.

    Finished fits are kept, so the same run goes on from them.

    Example:
        ```python
        try:
            adpatch.run("study.yaml")
        except adpatch.IncompleteError as error:
            print(error)
        ```
    """


class OptionError(ValueError):
    """Raised by a method whose option cannot work. The user sees the line of the suite that set it.

    Args:
        option: The option's name.
        message: The cause, and the way out.

    Example:
        ```python
        raise adpatch.OptionError("size", "96 does not fit the box; use 91 or less")
        ```
    """

    def __init__(self, option: str, message: str) -> None:
        super().__init__(option, message)
        self.option, self.message = option, message

    def __str__(self) -> str:
        return f"{self.option}: {self.message}"


class FitError(Exception):
    """A failed fit. Its message is ours and names nobody, so it may be published."""


class LeakError(FitError):
    """A method that kept something between repeats. `advice` may name a path, so it is not published."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.advice = advice


class DivergedError(FitError):
    """A fit whose numbers stopped being finite."""


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The way out of a wrong name: the nearest right one, or else all of them."""
    names = {candidate.lower(): candidate for candidate in sorted(known)}
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f"did you mean '{names[nearest[0]]}'?"
    return f"choose from {', '.join(names.values())}" if names else "there are none"
