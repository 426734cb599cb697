"""A document as Markdown, HTML and LaTeX."""

import base64
import re
from collections.abc import Callable
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from pylatexenc.latexencode import RULE_REGEX, UnicodeToLatexConversionRule, UnicodeToLatexEncoder
from tabulate import tabulate

from adpatch.report.content.document import Document, Table
from adpatch.report.content.phrases import one_line

# Only what could be read as markup, so that the file stays readable as it is.
MARKDOWN_SPECIAL = re.compile(
    r"""[\\`*|~$\#] | &(?=\#?\w+;) | <(?!\ )   # wherever they stand
    | (?<![^\W_])_ | _(?![^\W_])             # emphasis, unless inside a word
    | \](?=[(\[:])                           # a link
    | ^[>\[] | ^[-+](?![^ -]) | (?<=\d)[.)](?=\ |$)  # the start of a block""",
    re.VERBOSE,
)
LATEX_RULES = {
    r"[\[\]*]|-(?=-)": r"{\g<0>}",  # else an option of the row's `\\`, or half of a dash
    r"[\u0400-\u052f]": r"\g<0>",  # Cyrillic letters: an engine that has them reads them as they are
    r"\|": r"{\\textbar}",  # the default font has other glyphs in the places of these three
    "`": r"{\\textasciigrave}",
    '"': r"\\texttt{\\char34}",
}
LATEX = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_REGEX, [(re.compile(text), latex) for text, latex in LATEX_RULES.items()]),
        "defaults",
    ],
    unknown_char_warning=False,
)


def markdown_text(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        # "1. " starts a list only at the start of a line.
        harmless = match[0] in ".)" and not match.string[: match.start()].isdigit()
        return match[0] if harmless else "\\" + match[0]

    return MARKDOWN_SPECIAL.sub(escape, one_line(text))


def latex_text(text: str) -> str:
    return str(LATEX.unicode_to_latex(one_line(text)))


def styled_rows(table: Table, text: Callable[[str], str], published: str, bold: str) -> list[list[str]]:
    """`published` and `bold` wrap a cell, which stands at their `%s`."""
    return [
        [
            (bold if row.bold and column == 0 else published if row.published and cell else "%s") % text(cell)
            for column, cell in enumerate(row.cells)
        ]
        for row in table.rows
    ]


def grid(table: Table, form: str, text: Callable[[str], str], published: str, bold: str) -> str:
    """The table in one of tabulate's forms."""
    rows = styled_rows(table, text, published, bold)
    align = ["left" if column < table.text_columns else "right" for column in range(len(table.header))]
    header = [text(cell) for cell in table.header]
    return tabulate(rows, header, form, disable_numparse=True, colalign=align if rows else None)


def to_markdown(document: Document) -> str:
    return _templates(html=False).get_template("report.md.j2").render(report=document)


def to_html(document: Document) -> str:
    return _templates(html=True).get_template("report.html.j2").render(report=document)


def to_latex(table: Table) -> str:
    rows = styled_rows(table, latex_text, r"\textit{%s}", r"\textbf{%s}")
    title = re.sub(r"^Table \d+[.:] +", "", table.title)  # LaTeX numbers its own tables
    caption = f"{title.removesuffix('.')}. {table.note}"
    return _templates(html=False).get_template("table.tex.j2").render(table=table, rows=rows, caption=caption)


@cache
def _templates(*, html: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("adpatch.report.render"),
        autoescape=html,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.filters |= {
        "md": markdown_text,
        "tex": latex_text,
        "base64": lambda content: base64.b64encode(content).decode(),
        "pipes": lambda table: grid(table, "pipe", markdown_text, "*%s*", "**%s**"),
    }
    return environment
