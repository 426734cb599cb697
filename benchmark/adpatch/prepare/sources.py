"""What there is to prepare in a folder, a file, an archive or a table."""

import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from xxhash import xxh3_128

from adpatch._util.paths import path_in_cell
from adpatch._util.tables import BLANKS, TextTable, read_columns, read_table
from adpatch.cohort.images import UNKNOWN, describe
from adpatch.cohort.listing import CLINICA_SCANS, IMAGE_SUFFIX, TABLE_DEPTH, TABLE_SUFFIXES
from adpatch.cohort.names import ADNI, study_id
from adpatch.errors import InputError
from adpatch.prepare import ScanError
from adpatch.prepare.dicom import OTHER, T1, is_dicom

BIDS_NAME = re.compile(r"sub-[a-z0-9]+_(?:[a-z]+-[a-z0-9]+_)*(\w+)$", re.IGNORECASE)
BIDS_OTHER = ("func", "dwi", "fmap", "perf", "pet")
ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)


@dataclass(frozen=True)
class Scan:
    files: tuple[Path, ...]  # an image, or the DICOM files of one folder
    dicom: bool
    origin: str  # where the user has it
    folder: Path  # of its map, relative to the destination
    stem: str
    asked_for: bool = False  # by a table or on the command line, and not merely found

    def contents(self) -> str:
        """One hash over all its files, as the records in existing destinations hold it."""
        state = xxh3_128()
        for file in self.files:
            state.update(file.read_bytes())
        return state.hexdigest()


@dataclass(frozen=True)
class Place:
    """A file or folder, where it is read, and where its output goes."""

    path: Path
    origin: Path  # differs from `path` inside an archive
    target: Path  # relative to the destination
    label: str  # names DICOM, whose files have no telling names

    def __truediv__(self, name: str) -> "Place":
        label = f"{self.label}_{ARCHIVE_SUFFIX.sub('', name)}".lstrip("_")
        return Place(self.path / name, self.origin / name, self.target / name, label)


@dataclass(frozen=True)
class SourceTable:
    place: Place
    listing: TextTable | None = None  # if it has a column of paths
    scans: dict[int, Scan] = field(default_factory=dict)  # by line


@dataclass
class Sources:
    """`skipped` and `failed` give the reason for each origin."""

    scratch: Path
    scans: dict[str, Scan] = field(default_factory=dict)  # by origin
    tables: list[SourceTable] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def find_sources(source: Path, scratch: Path) -> Sources:
    """Archives are unpacked into `scratch`."""
    found, file = Sources(scratch), Place(source, source, Path(source.name), "")
    if source.is_dir():
        _walk(found, Place(source, source, Path(), ""), set())
    elif source.name.lower().endswith(TABLE_SUFFIXES):
        found.tables.append(SourceTable(file, read_table(source, ["path"], ["subject"])))
    elif ARCHIVE_SUFFIX.search(source.name):
        _archive(found, Place(source, source, Path(), ARCHIVE_SUFFIX.sub("", source.name)))
    elif IMAGE_SUFFIX.search(source.name):
        _add(found, _image(file), asked_for=True)
    else:
        raise InputError(
            f"{source}: is no T1 (.nii, .nii.gz, .mgz), archive (.zip, .tar) or table; for DICOM give its folder"
        )
    for table in list(found.tables):
        _follow(found, table)
    return found


def _add(found: Sources, scan: Scan, *, asked_for: bool = False) -> Scan:
    found.scans[scan.origin] = replace(scan, asked_for=asked_for)
    found.skipped.pop(scan.origin, None)
    return scan


def _walk(found: Sources, place: Place, seen: set[Path]) -> None:
    if (real := place.path.resolve()) in seen:
        return
    seen.add(real)
    try:
        names = sorted(path.name for path in place.path.iterdir() if not path.name.startswith((".", "~$", "__MACOSX")))
    except OSError as error:
        found.failed[str(place.origin)] = f"it cannot be read ({error.strerror}); check its permissions"
        return
    dicoms = []
    for name in names:
        entry = place / name
        try:
            if entry.path.is_dir() and name == "derivatives":
                found.skipped[str(entry.origin)] = "it holds derivatives; give it as the source to have them prepared"
            elif entry.path.is_dir():
                _walk(found, entry, seen)
            elif not _take_file(found, entry) and is_dicom(entry.path):
                dicoms.append(entry.path)
        except OSError as error:
            found.failed[str(entry.origin)] = f"it cannot be read ({error.strerror}); check its permissions"
    if dicoms:
        _add(found, Scan(tuple(dicoms), True, str(place.origin), place.target, _dicom_stem(place, dicoms[0].name)))


def _take_file(found: Sources, place: Place) -> bool:
    name = place.path.name
    if IMAGE_SUFFIX.search(name):
        if reason := _not_t1(place):
            found.skipped[str(place.origin)] = reason
        else:
            _add(found, _image(place))
    elif ARCHIVE_SUFFIX.search(name) and place.path != place.origin:
        found.skipped[str(place.origin)] = "it is an archive inside an archive; unpack the outer one"
    elif ARCHIVE_SUFFIX.search(name):
        _archive(found, replace(place, target=place.target.with_name(ARCHIVE_SUFFIX.sub("", name))))
    elif name.lower().endswith(TABLE_SUFFIXES):
        of_one_person = name.endswith("_sessions.tsv") or CLINICA_SCANS.fullmatch(name)
        if of_one_person or len(place.target.parts) <= TABLE_DEPTH + 1:
            found.tables.append(SourceTable(place, _listing(place.path)))
    else:
        return False
    return True


def _not_t1(place: Place) -> str | None:
    name = IMAGE_SUFFIX.sub("", place.path.name)
    kind = describe(place.path.name, "").kind
    if kind.modality == "t1":
        return "its name is that of a T1 in MNI space; give the raw scan, or use this one with `cohort.modality: t1`"
    if kind is not UNKNOWN:
        return "its name is that of a tissue map"
    bids = BIDS_NAME.match(name)
    modality = bids[1] if bids else ADNI.sub("", name)
    other = OTHER.search(modality) or (bids and place.path.parent.name in BIDS_OTHER) or modality.endswith("mask")
    return "its name is that of another kind of scan" if other and not T1.search(modality) else None


def _image(place: Place) -> Scan:
    return Scan((place.path,), False, str(place.origin), place.target.parent, IMAGE_SUFFIX.sub("", place.path.name))


def _dicom_stem(place: Place, first_file: str) -> str:
    """ADNI's subject, series and image IDs if the path has them, or else the folders' names."""
    text = f"{place.label or place.origin.name}_{first_file}"
    if ADNI.search(text) or ADNI.search(text := f"{place.origin}/{first_file}"):
        numbers = [re.findall(rf"(?<![A-Za-z0-9]){letter}\d+(?![A-Za-z0-9])", text)[-1:] for letter in "SI"]
        if any(numbers):
            return "_".join(["ADNI", str(study_id(text)), *numbers[0], *numbers[1]])
    return (place.label or place.origin.name)[:120]


def _archive(found: Sources, place: Place) -> None:
    folder = found.scratch / str(len(list(found.scratch.iterdir())))
    try:
        _unpack(place.path, folder)
    except ScanError as error:
        found.failed[str(place.origin)] = str(error)
    else:
        _walk(found, replace(place, path=folder), set())


def _listing(path: Path) -> TextTable | None:
    """A table that cannot be read is copied as it is, for `check` to judge if it matters."""
    try:
        listed = "path" in read_columns(path, ["subject", "path"])
    except InputError:
        return None
    return read_table(path, ["path"], ["subject"]) if listed else None


def _follow(found: Sources, table: SourceTable) -> None:
    """Finds the scan of each of a table's rows."""
    if table.listing is None:
        return
    for line, cell in table.listing.rows["path"].items():
        if cell.casefold() in BLANKS:
            continue
        written = path_in_cell(cell)
        path, origin = (Path(os.path.normpath(at.parent / written)) for at in (table.place.path, table.place.origin))
        if path.is_relative_to(table.place.path.parent):
            target = table.place.target.parent / path.relative_to(table.place.path.parent)
        else:
            target = Path(*origin.parts[1:])
        place = Place(path, origin, target, ARCHIVE_SUFFIX.sub("", path.name))
        if scan := _listed_scan(found, place):
            table.scans[line] = _add(found, scan, asked_for=True)


def _listed_scan(found: Sources, place: Place) -> Scan | None:
    def below() -> list[Scan]:
        return [scan for origin, scan in found.scans.items() if f"{origin}/".startswith(f"{place.origin}/")]

    if IMAGE_SUFFIX.search(place.path.name):
        return found.scans.get(str(place.origin)) or _image(place)
    if not below() and str(place.origin) not in found.failed:
        tables = list(found.tables)
        if place.path.is_dir():
            _walk(found, place, set())
        elif ARCHIVE_SUFFIX.search(place.path.name):
            _archive(found, replace(place, target=place.target.with_name(place.label)))
        found.tables = tables
    if len(scans := below()) == 1:
        return scans[0]
    found.failed.setdefault(
        str(place.origin), f"a table lists it, but it holds {len(scans)} scans; list one T1, or one folder of DICOM"
    )
    return None


def _unpack(archive: Path, folder: Path) -> None:
    """Nothing lands outside `folder`, and an archive that would fill the disk is refused."""
    folder.mkdir(parents=True)
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                _check_room(sum(member.file_size for member in zipped.infolist()), folder)
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tar:
                for member in tar:
                    if member.isfile():
                        _check_room(member.size, folder)
                        _extract(tar, member, folder)
                while tar.fileobj.read(2**20):  # the checksum is at the end
                    pass
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise ScanError(f"it cannot be unpacked ({cause}); download it again, or unpack it yourself") from error


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """The Python of Debian 12, and so of the image, lacks the filters that make `tar.extract` safe."""
    target = (folder / member.name.lstrip("/")).resolve()
    if not target.is_relative_to(folder.resolve()):
        raise tarfile.TarError(f"{member.name} would land outside the destination")
    target.parent.mkdir(parents=True, exist_ok=True)
    content = tar.extractfile(member)
    assert content is not None
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)
    os.utime(target, (member.mtime, member.mtime))


def _check_room(size: int, folder: Path) -> None:
    if size > 0.9 * shutil.disk_usage(folder).free:
        raise ScanError(f"it holds {size / 1e9:.1f} GB or more, which would fill the destination's disk; free some")
