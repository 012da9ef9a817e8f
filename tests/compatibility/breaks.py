"""The documented facts that were changed on purpose, because users gain by the change.

Each key is a line that `broken_promises` reports. Its value is a phrase of the entry in
CHANGELOG.md that gives the upgrade step.
"""

DELIBERATE_BREAKS = {
    "convert has lost: keyword store_schema=False": "keeps a stored schema",
    "write_dask has lost: keyword overwrite=False": "overwrite=False",
    "write_table has lost: keyword overwrite=False": "overwrite=False",
    "convert has lost: keyword overwrite=False": "now protects a single file too",
}
