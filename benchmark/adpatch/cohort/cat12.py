"""CAT12's report on each map."""

from pathlib import Path
from xml.etree import ElementTree

from adpatch._util.tables import number
from adpatch.cohort.images import Image

MEASURES = {"iqr": "qualityratings/IQR", "tiv": "subjectmeasures/vol_TIV"}


def read_report(image: Image) -> dict[str, float | None]:
    """The quality mark (lower is better) and the intracranial volume in ml, if a report can be read."""
    folder = Path(image.path).parent
    longitudinal = "r" if "mwp1r" in image.kind.name else ""
    for place in (folder.parent / "report", folder, folder / "report"):
        try:
            report = ElementTree.parse(place / f"cat_{longitudinal}{image.stem}.xml")
        except (OSError, ElementTree.ParseError):
            continue
        return {name: number(report.findtext(path, "").strip("[] \n")) for name, path in MEASURES.items()}
    return {}
