"""Loading of the verifier that a run or a pinned model has."""

from accelerate import Accelerator

from factmill.conf.docds_settings import DEFAULT_VERIFIER
from factmill.context.head_filter import load_head_filter
from factmill.context.reader_mode import has_verifier
from factmill.context.stage_context import StageContext
from factmill.core.errors import FactmillError
from factmill.core.metadata import VerifierMetadata
from factmill.models.verifier.entailment import EntailmentModel
from factmill.models.verifier.verification import Verifier


def get_model_name(context: StageContext) -> str:
    """Return the stored name, unless `verifier.model` gives a pinned model another location."""
    name = context.settings.verifier.model
    return context.store.get_metadata(VerifierMetadata).model if name == DEFAULT_VERIFIER else name


def load_verifier(context: StageContext, accelerator: Accelerator) -> Verifier | None:
    """Return the verifier, or None if it is disabled or the pinned model has none."""
    settings = context.settings
    if not has_verifier(context):
        return None
    metadata = context.store.get_metadata(VerifierMetadata)
    for name, relation in settings.relations.items():
        stored = metadata.relations.get(name)
        if relation.template and not (stored and stored.template == relation.template):
            trained_with = f"`{stored.template}`" if stored else "no template"
            raise FactmillError(
                f"relations.{name}.template: the model in {settings.model} was trained with "
                f"{trained_with}. Remove the setting, or train again."
            )
    model = EntailmentModel(get_model_name(context), accelerator, settings.reader.precision)
    return Verifier(metadata.relations, model.score_pairs, load_head_filter(context))
