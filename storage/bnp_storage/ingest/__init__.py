"""Tables in, a new version of a cohort out."""

from bnp_storage.ingest.publishing import guess_kind, ingest

__all__ = ["guess_kind", "ingest"]
