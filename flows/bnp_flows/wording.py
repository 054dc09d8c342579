"""What a study has published, in words, for the terminal and for Prefect's UI. It names no subject."""

from bnp_dask.runs.changes import Changes
from bnp_flows.ledger import Publication

NOT_PUBLISHED = "Nothing was published."


def describe_changes(model: str, changes: Changes) -> str:
    if not changes.refitted:
        return f"{model.capitalize()}: unchanged."
    if changes.first:
        return f"{model.capitalize()}: first fit, {len(changes.born)} found in {changes.added:,} subjects."
    born, retired = (", ".join(map(str, ids)) or "none" for ids in (changes.born, changes.retired))
    return (
        f"{model.capitalize()}: born {born}; retired {retired}. Subjects: {changes.added:,} new, "
        f"{changes.removed:,} gone, {changes.moved:,} of {changes.compared:,} moved."
    )


def describe(publication: Publication) -> list[str]:
    lines = [describe_changes(model, changes) for model, changes in publication.changes.items()]
    return lines + [f"Accepted: {reason}" for reason in publication.accepted]
