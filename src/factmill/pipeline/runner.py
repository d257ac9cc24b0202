"""Running the stages that are missing, stale or damaged, in dependency order."""

import importlib
import logging
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from factmill.context.cache_keys import DependencyResolver, exclude_dependencies
from factmill.context.stage_context import CODE, StageContext
from factmill.core.errors import DamagedTableError, FactmillError
from factmill.pipeline import ownership
from factmill.pipeline.pinned_model import check_pinned_model
from factmill.pipeline.stages import Stage, build_stages
from factmill.readers.file_discovery import MissingFileError
from factmill.storage.store import Store, describe_damage

logger = logging.getLogger(__name__)

ALL_ENGINES = ("spark", "accelerate", "python")
# These jobs run the verifier's stages too.
_ENCLOSING_JOBS = {"fit_verifier": "train_reader", "verify_facts": "score_documents"}


class Pipeline:
    def __init__(
        self, config: Path | None = None, overrides: Sequence[str] = (), is_command: bool = False
    ) -> None:
        """`is_command` means that the process runs only this config, and so owns its JVM."""
        self._config, self._is_command = config, is_command
        self.settings = ownership.load_settings_with_work_dir(config, overrides)
        self.store = Store(self.settings.work_dir, self.settings.model)
        self.stages = {stage.name: stage for stage in build_stages(self.settings)}
        self.built_stages: set[str] = set()
        self.running_stage: str | None = None
        self._arguments = [str(config)] if config else []
        self._arguments += [word for override in overrides for word in ("--set", override)]

    @property
    def context(self) -> StageContext:
        """A context for work that publishes no table."""
        return StageContext(self.settings, self.store)

    def list_required_stages(self, *names: str) -> list[Stage]:
        """Return the named stages that the config has, with their ancestors, in running order."""
        named_stages = [self.stages[name] for name in names if name in self.stages]
        if not named_stages:
            raise FactmillError(f"this config has no stage {names[0]}; see `extractors`")
        required_tables = {table for stage in named_stages for table in stage.writes}
        required_stages = []
        for stage in reversed(self.stages.values()):
            if required_tables.intersection(stage.writes):
                required_stages.append(stage)
                required_tables.update(stage.reads)
        return required_stages[::-1]

    def run_stages(self, stages: Sequence[Stage], engines: Collection[str] = ALL_ENGINES) -> None:
        """Run those of `stages` that are stale. The caller holds the store's lock."""
        resolver = DependencyResolver(self.settings, self.store)
        self._check_prerequisites(stages, resolver)
        ownership.claim_work_dir(self._config, self.settings)
        rebuildable_tables = {table for stage in stages for table in stage.writes}
        writes_facts = "facts" in rebuildable_tables
        while True:
            try:
                self._run_stale_stages(stages, engines, resolver)
                if writes_facts:
                    self.store.get_part_paths(
                        "facts"
                    )  # No later stage may read, and so verify, this table.
                    self.store.checksum_cache.evict_unused_entries()
                return
            except DamagedTableError as error:
                # The failed read updated the checksum cache, so the table's stage is now stale.
                if error.table not in rebuildable_tables:
                    raise
                rebuildable_tables.remove(error.table)

    def run_accelerate_stages(self, stages: Sequence[Stage]) -> None:
        """Run Accelerate stages. Their machine may have neither Spark nor the input files."""
        required_stages = self.list_required_stages(*(stage.name for stage in stages))
        upstream_stages = [stage for stage in required_stages if stage not in stages]
        resolver = DependencyResolver(self.settings, self.store)
        for stage in upstream_stages:
            try:
                reasons = self._find_stale_reasons(stage, resolver)
            except MissingFileError:
                reasons = (
                    []
                    if all(map(self.store.find_manifest, stage.writes))
                    else ["a table is missing"]
                )
            if reasons:
                raise self._make_out_of_date_error(stage, reasons[0])
        self.run_stages(stages)

    def get_stage_states(self) -> Iterator[tuple[Stage, str, list[str]]]:
        """Yield each stage with its state (`fresh`, `stale`, `missing` or `waiting`) and why."""
        resolver = DependencyResolver(self.settings, self.store)
        pending_tables: set[str] = set()
        for stage in self.stages.values():
            waits = [f"it reads `{table}`" for table in stage.reads if table in pending_tables]
            if not all(map(self.store.find_manifest, stage.writes)):
                state, reasons = "missing", []
            else:
                try:
                    reasons = self._find_stale_reasons(stage, resolver)
                except FactmillError as error:
                    reasons = [str(error)]
                state = "stale" if reasons else "waiting" if waits else "fresh"
            pending_tables.update(stage.writes if state != "fresh" else ())
            yield stage, state, waits if state == "waiting" else reasons

    def is_from_another_release(self, name: str) -> bool:
        """Return whether the stage `name` has stored tables that different code built."""
        stage = self.stages.get(name)
        stored = stage and self.store.find_manifest(stage.writes[-1])
        return bool(stage and stored and stored.cache_key.get(CODE) != stage.code)

    def _check_prerequisites(self, stages: Sequence[Stage], resolver: DependencyResolver) -> None:
        """Fail before any work on a missing file or model, or on a table of a newer format."""
        for key in (key for stage in stages for key in stage.files):
            resolver.list_inputs(key)
        for table in sorted({table for stage in stages for table in (*stage.reads, *stage.writes)}):
            if self.store.is_pinned(table):
                self.store.get_manifest(table)
            else:
                self.store.find_manifest(table)
        check_pinned_model(self.settings, self.store)

    def _run_stale_stages(
        self, stages: Sequence[Stage], engines: Collection[str], resolver: DependencyResolver
    ) -> None:
        for stage in stages:
            if reasons := self._find_stale_reasons(stage, resolver):
                if stage.engine not in engines:
                    raise self._make_out_of_date_error(stage, reasons[0])
                self._run_stage(stage, resolver, reasons[0])

    def _find_stale_reasons(self, stage: Stage, resolver: DependencyResolver) -> list[str]:
        for table in stage.writes:
            if (stored := self.store.find_manifest(table)) is None:
                return [f"there is no `{table}` yet"]
            if stored.cache_key.get(CODE) != stage.code:
                return ["another release of factmill, another stage or other options built it"]
            stored_values = exclude_dependencies(stored.cache_key, [CODE])
            if reasons := list(resolver.describe_changes(stored_values)):
                return reasons
            if added := stage.declared_dependencies - stored_values.keys():
                return [f"it now depends on the {min(added)}"]
            if damaged_path := self.store.find_damaged_part(table):
                return [describe_damage(table, damaged_path)]
        return []

    def _run_stage(self, stage: Stage, resolver: DependencyResolver, reason: str) -> None:
        self.running_stage = stage.name
        has_previous_version = self.store.find_manifest(stage.writes[0]) is not None
        logger.info("Running %s%s", stage.name, f": {reason}" if has_previous_version else "")
        context = StageContext(self.settings, self.store, resolver, stage.options)
        job = getattr(importlib.import_module(f"factmill.jobs.{stage.name}"), stage.name)
        engine_scope: AbstractContextManager[None] = nullcontext()
        if stage.engine == "spark":
            from factmill.spark.session import configure_stage

            input_bytes = self._sum_input_bytes(stage, resolver)
            engine_scope = configure_stage(stage.name, context, input_bytes, self._is_command)
        with engine_scope:
            context.start_tracking(stage.code, stage.declared_dependencies, stage.writes)
            job(context)
        self.built_stages.add(stage.name)
        self.running_stage = None

    def _sum_input_bytes(self, stage: Stage, resolver: DependencyResolver) -> int:
        """Return the size of the tables and files that `stage` reads, without model weights."""
        parts = (part for table in stage.reads for part in self.store.get_manifest(table).parts)
        files = (file for key in stage.files for file in resolver.list_inputs(key))
        return sum(part.size for part in parts if part.rows) + sum(file.size for file in files)

    def _make_out_of_date_error(self, stage: Stage, reason: str) -> FactmillError:
        command = ["accelerate", "launch", f"jobs/{_ENCLOSING_JOBS.get(stage.name, stage.name)}.py"]
        if stage.engine == "spark":
            command = ["spark-submit", "jobs/build_documents.py"]
        table = stage.writes[-1]
        state = (
            f"is out of date: {reason}" if self.store.find_manifest(table) else "has not been built"
        )
        return FactmillError(
            f"`{table}` in {self.settings.work_dir} {state}. First run\n"
            f"  {shlex.join(command + self._arguments)}\n"
            f"or, for every stage,\n  {shlex.join(['factmill', 'run', *self._arguments])}"
        )
