"""The aliases that the stored corpus's redirects give to entities, read without Spark."""

from collections import defaultdict

import pyarrow as pa

from factmill.core import schemas
from factmill.core.metadata import PagesMetadata
from factmill.storage.store import Store


def add_redirect_aliases(entities: pa.Table, store: Store) -> pa.Table:
    """Add the title of each redirect in `pages` to the entities that match its target."""
    if not (store.find_manifest("pages") and store.get_metadata(PagesMetadata).redirects_digest):
        return entities
    alias_lists = entities["aliases"].to_pylist()
    indices_by_name = defaultdict(set)
    for index, name in enumerate(entities["name"].to_pylist()):
        for surface_form in (name, *alias_lists[index]):
            indices_by_name[surface_form.lower()].add(index)
    for batch in store.iterate_batches("pages", ["title", "redirect"]):
        for redirect in batch.drop_null().to_pylist():
            for index in indices_by_name.get(redirect["redirect"].lower(), ()):
                alias_lists[index].append(redirect["title"])
    field = schemas.ENTITIES.field("aliases")
    aliases = pa.array([list(dict.fromkeys(names)) for names in alias_lists], field.type)
    return entities.set_column(entities.schema.get_field_index("aliases"), field, aliases)
