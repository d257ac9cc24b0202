"""The public Python API."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import pyarrow as pa

from factmill.conf.loading import SettingsError
from factmill.core.errors import FactmillError
from factmill.core.metadata import CurvesMetadata, FactsMetadata
from factmill.evaluation.fact_selection import EXPORT_SCHEMA, Selection, iterate_fact_batches
from factmill.pipeline.run_summary import record_run
from factmill.pipeline.runner import Pipeline

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Config = str | os.PathLike[str] | None


class SelectionOptions(TypedDict, total=False):
    """Filters on facts, with the same meaning as the options of `factmill export`."""

    min_confidence: float
    precision: float
    by_page: bool
    extractor: str
    only_new: bool


class Run:
    """The facts that a config's last run stored."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._store = pipeline, pipeline.store

    @property
    def threshold(self) -> float:
        """The default `min_confidence`."""
        return self._store.get_metadata(FactsMetadata).default_threshold

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """The evaluation metrics of each extractor against `gold`, or none without `gold`."""
        return (
            self._store.get_metadata(CurvesMetadata).metrics if self._pipeline.settings.gold else {}
        )

    def facts(self, **options: Unpack[SelectionOptions]) -> pa.Table:
        """Return the selected facts, with the columns of an export."""
        batches = iterate_fact_batches(self._store, Selection(**options))
        return pa.Table.from_batches(
            (batch.select(EXPORT_SCHEMA.names) for batch in batches), EXPORT_SCHEMA
        )

    def dataframe(self, spark: SparkSession, **options: Unpack[SelectionOptions]) -> DataFrame:
        """Return the rows of `facts` as a DataFrame that the executors of `spark` read."""
        from pyspark.sql.pandas.types import from_arrow_schema

        from factmill.spark import dataframe_io
        from factmill.spark.session import ship_code

        selection = Selection(**options).resolve_defaults(self._store)

        def select_rows(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (selection.select_rows(batch).select(EXPORT_SCHEMA.names) for batch in batches)

        ship_code(spark.sparkContext)
        stored_facts = dataframe_io.read_table(self._store, "facts", spark=spark)
        return stored_facts.mapInArrow(select_rows, from_arrow_schema(EXPORT_SCHEMA))


class Model:
    """A trained model and its KB, loaded in this process. It needs neither Spark nor Java."""

    def __init__(self, pipeline: Pipeline) -> None:
        from factmill.inference.local_inference import Extractor

        self._extractor = Extractor(pipeline.settings, pipeline.store)

    def extract(
        self, pages: str | Sequence[str | Mapping[str, Any]], min_confidence: float | None = None
    ) -> pa.Table:
        """Return the facts of `pages` in descending order of confidence, as export rows.

        Each page is processed independently, as a corpus of one page. A page is a string or a
        mapping in the native format, and its default id is its index.
        """
        page_inputs = [pages] if isinstance(pages, str) else pages
        return self._extractor.extract_facts(page_inputs, min_confidence)


def run(config: Config = None, settings: Mapping[str, Any] | None = None) -> Run:
    """Run every stage that is not up to date, in the active SparkSession if there is one.

    `settings` override the config's, as in `{"reader.epochs": 3}`.
    """
    pipeline = _create_pipeline(config, settings)
    stages = list(pipeline.stages.values())
    with record_run(pipeline, "run", stages):
        pipeline.run_stages(stages)
    return Run(pipeline)


def open_run(config: Config = None, settings: Mapping[str, Any] | None = None) -> Run:
    """Open the stored facts without running any stage."""
    pipeline = _create_pipeline(config, settings)
    pipeline.store.get_manifest("facts")
    return Run(pipeline)


def load_model(config: Config = None, settings: Mapping[str, Any] | None = None) -> Model:
    """Load the config's trained or pinned model. Scoring does not need to have finished."""
    return Model(_create_pipeline(config, settings))


def _create_pipeline(config: Config, settings: Mapping[str, Any] | None) -> Pipeline:
    def format_value(value: object) -> str:
        is_scalar = isinstance(value, str | os.PathLike | int | float)
        return str(value) if is_scalar else json.dumps(value, default=str, ensure_ascii=False)

    overrides = [f"{key}={format_value(value)}" for key, value in (settings or {}).items()]
    try:
        return Pipeline(None if config is None else Path(config), overrides)
    except SettingsError as error:
        raise FactmillError(str(error)) from None
