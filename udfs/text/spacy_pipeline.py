"""A spaCy pipeline as its files, which are broadcast so that executors need no installed copy."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self


@dataclass
class PipelineFiles:
    contents: dict[str, bytes]

    @classmethod
    def read_directory(cls, directory: Path) -> Self:
        paths = (path for path in directory.rglob("*") if path.is_file())
        return cls({path.relative_to(directory).as_posix(): path.read_bytes() for path in paths})

    def load_pipeline(self, excluded: list[str]) -> Any:
        """Load all but the `excluded` components."""
        import spacy
        from thinc.api import NumpyOps

        with tempfile.TemporaryDirectory() as directory:
            for name, content in self.contents.items():
                Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, name).write_bytes(content)
            pipeline = spacy.load(directory, exclude=excluded)
        # NumPy's matrix products are up to twice as fast as those of BLIS.
        for name in {"tok2vec", "ner"}.intersection(pipeline.pipe_names):
            component: Any = pipeline.get_pipe(name)
            for layer in component.model.walk():
                layer.ops = NumpyOps(use_blis=False)
        return pipeline
