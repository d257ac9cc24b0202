"""The question template of each relation (DocDS, Table 1)."""

from factmill.conf.docds_settings import HEAD_SLOT
from factmill.conf.settings import Settings
from factmill.core.relation_names import split_relation_name


def get_question_template(relation: str, settings: Settings) -> tuple[str, str]:
    """Return the text before and the text after the head in the question for `relation`."""
    configured = {name.casefold(): text for name, text in settings.reader.questions.items()}
    default_template = f"What is the {' '.join(split_relation_name(relation))} of [Entity]?"
    template = configured.get(relation.casefold()) or default_template
    prefix, suffix = HEAD_SLOT.split(template)
    return prefix, suffix
