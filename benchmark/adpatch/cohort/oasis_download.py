"""`--data oasis`: the open OASIS-1 maps, through nilearn."""

import sys
import tarfile
from contextlib import redirect_stdout
from pathlib import Path

from adpatch._util.console import say
from adpatch._util.store import locked
from adpatch.cohort.listing import Listing
from adpatch.errors import InputError

TERMS = "Using OASIS-1 means agreeing to its data use agreement: https://sites.wustl.edu/oasisbrains/"


def fetch_oasis(cache: Path, mirror: str | None) -> Listing:
    """Lists only the maps that nilearn returns: its archive also holds some that failed to normalise."""
    from nilearn.datasets import fetch_oasis_vbm

    say(f"{TERMS}\nIts maps (about 800 MB) are downloaded once, into {cache}")
    try:
        with locked(cache / "oasis1.lock"), redirect_stdout(sys.stderr):
            fetched = fetch_oasis_vbm(data_dir=cache.absolute(), url=mirror and mirror.rstrip("/"))
        agreement = Path(fetched.data_usage_agreement)
        say(agreement.read_text(encoding="utf-8", errors="replace"))
    except (OSError, ValueError, KeyError, EOFError, tarfile.TarError) as error:
        raise InputError(
            f"--data oasis: the download failed ({error}); try again, set `cohort.oasis.mirror`, or fetch the maps on "
            "another machine and give their folder as --data"
        ) from error
    root = agreement.parent
    images = [Path(path).relative_to(root).as_posix() for path in fetched.gray_matter_maps]
    return Listing(root, images, ["oasis_cross-sectional.csv"])
