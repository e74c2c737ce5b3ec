"""The formats that a report is written in, one to a file. `html` is slow to import."""

from fedreg.report.formats.csv import as_csv
from fedreg.report.formats.latex import as_latex
from fedreg.report.formats.markdown import as_markdown
from fedreg.report.formats.text import as_text

TEXT_FORMATS = {"text": as_text, "md": as_markdown, "latex": as_latex, "csv": as_csv}
