"""Whether a run reads windows of pages or documents about heads, and whether it verifies them."""

from factmill.context.stage_context import StageContext
from factmill.core.metadata import ReaderMetadata


def uses_page_reader(context: StageContext) -> bool:
    """Return whether the run's reader is a page reader. A pinned one overrides `reader.mode`."""
    settings = context.settings
    if not settings.uses_extractor("docds") or settings.is_joined:
        return False
    if settings.model:
        return context.store.get_metadata(ReaderMetadata).reads_pages
    return settings.reader.mode == "page"


def has_verifier(context: StageContext) -> bool:
    """Return whether the reader's scores are verified. A pinned model may have no verifier."""
    if not (context.settings.uses_verifier and uses_page_reader(context)):
        return False
    context.add_dependency("table verifier")
    return context.store.find_manifest("verifier") is not None
