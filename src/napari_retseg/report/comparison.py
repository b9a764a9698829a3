"""Tables that set groups side by side, each with its difference from the reference group."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field

import pandas as pd

from napari_retseg.io.csv_writer import add_byte_order_mark, encode_line
from napari_retseg.io.metadata_columns import find_side_column, normalise_column_name
from napari_retseg.report.cohort import NO_GROUP, compute_baseline_values
from napari_retseg.report.formatting import MISSING, NumberFormat, encode_data_url
from napari_retseg.report.statistics import estimate_difference
from napari_retseg.report.variables import Variable

MIN_PERSONS_FOR_METADATA = 3
"""A mean of fewer would disclose individual values."""
_IDENTIFYING_NAME = re.compile(
    r"\b(p?id|s?id|uid|identifier|no|nr|num|number|code|index|key|mrn|nhs|ssn|record|chart|case"
    r"|accession|serial|barcode|person|patient|subject|subj|participant|visit|time ?point|name"
    r"|phone|tel|telephone|mobile|zip|postcode|address|latitude|longitude)( \d+)?$"
    r"|birth|\b(born|dob|yob|date|id|mrn)\b|(patient|subject|study|sample|case)id|zipcode|#"
)
_MIN_IDENTIFIER = 10_000  # whole numbers from here up are taken for record numbers or dates

GroupValues = Mapping[str, pd.Series]
"""For each group, one value for each subject, indexed by subject."""


@dataclass(frozen=True)
class ComparisonRow:
    """One variable's formatted cells, by group."""

    title: str
    cells: dict[str, str]
    differences: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """The number of subjects with a value, for each group in which some have none."""


@dataclass
class ComparisonTable:
    """A column for each group, and another for each group's difference from ``reference``."""

    sizes: dict[str, int]
    """The number of subjects in each group."""
    reference: str | None
    rows: list[ComparisonRow] = field(default_factory=list)

    @property
    def groups(self) -> list[str]:
        """The groups that have subjects, the reference first."""
        groups = [group for group, size in self.sizes.items() if size]
        return sorted(groups, key=lambda group: group != self.reference)

    @property
    def compared_groups(self) -> list[str]:
        """The groups that have a column of differences."""
        if self.reference not in self.groups:
            return []
        return [group for group in self.groups if group not in (self.reference, NO_GROUP)]

    def add_counts(self, title: str, counts: pd.Series[int]) -> None:
        """Append a row of ``counts``, which are indexed by group."""
        self.rows.append(ComparisonRow(title, {g: f"{counts[g]:,}" for g in self.groups}))

    def add_values(
        self,
        title: str,
        values: GroupValues,
        number_format: NumberFormat,
        format_cell: Callable[[NumberFormat, pd.Series[float]], str] = NumberFormat.format_mean,
    ) -> None:
        """Append a row that summarises and compares ``values``, unless there are none."""
        present = {group: values[group] for group in self.groups if len(values.get(group, ()))}
        if not present:
            return
        cells = dict.fromkeys(self.groups, MISSING)
        cells |= {group: format_cell(number_format, series) for group, series in present.items()}
        differences = dict.fromkeys(self.compared_groups, MISSING)
        if self.reference in present:
            for group in differences.keys() & present.keys():
                estimate = estimate_difference(present[group], present[self.reference])
                differences[group] = number_format.format_estimate(*astuple(estimate))
        counts = {g: len(series) for g, series in present.items() if len(series) < self.sizes[g]}
        self.rows.append(ComparisonRow(title, cells, differences, counts))

    def to_data_url(self) -> str:
        """The table as a CSV file in a data URL."""
        lines = [
            [
                "Variable",
                *(f"{group} (n = {self.sizes[group]})" for group in self.groups),
                *(f"{g} minus {self.reference} (95% CI)" for g in self.compared_groups),
            ]
        ]
        for row in self.rows:
            notes = {group: f", n = {count}" for group, count in row.counts.items()}
            cells = (cell + notes.get(group, "") for group, cell in row.cells.items())
            lines.append([row.title, *cells, *row.differences.values()])
        typed = ([int(cell) if cell.isdecimal() else cell for cell in line] for line in lines)
        return encode_data_url("text/csv", add_byte_order_mark(b"".join(map(encode_line, typed))))


def build_summary_table(
    table: pd.DataFrame,
    cohort: pd.DataFrame,
    variables: Mapping[Variable, GroupValues],
    metadata_columns: Sequence[str],
    reference: str | None,
) -> ComparisonTable:
    """Build the report's opening table, of the study at baseline.

    Parameters
    ----------
    table, cohort
        The study's table, and its `describe_cohort`.
    variables
        The baseline values of each variable.
    metadata_columns
        The user's columns. Those that are numeric and identify nobody get a row.
    reference
        The group that the others are compared with.
    """
    baseline = cohort[cohort["is_baseline"]]
    by_group = baseline.groupby("group", observed=False)
    summary = ComparisonTable(by_group["subject"].nunique().to_dict(), reference)
    if (baseline["person"] != "").any():
        eyes = baseline.drop_duplicates(["group", "subject", "side"])
        summary.add_counts("Eyes", eyes.groupby("group", observed=False).size())
        summary.add_counts("Photographs", by_group.size())
    for name in _iterate_numeric_metadata(table, metadata_columns):
        values = compute_baseline_values(table, cohort, name)
        displayed = {
            g: series for g, series in values.items() if len(series) >= MIN_PERSONS_FOR_METADATA
        }
        summary.add_values(name, displayed, NumberFormat.fit(table[name], digits=3))
    for variable, group_values in variables.items():
        number_format = NumberFormat.fit(pd.concat(group_values.values()))
        summary.add_values(variable.title, group_values, number_format)
    return summary


def _iterate_numeric_metadata(table: pd.DataFrame, columns: Sequence[str]) -> Iterator[str]:
    for name in columns:
        if name not in table or not pd.api.types.is_numeric_dtype(table[name]):
            continue
        values = table[name].dropna()
        is_identifier = (values % 1 == 0).all() and (values >= _MIN_IDENTIFIER).any()
        normalised = normalise_column_name(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
        is_label = name == "group" or find_side_column([name])
        if not (is_identifier or is_label or _IDENTIFYING_NAME.search(normalised)):
            yield name
