"""The settings that describe an input file."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    model_validator,
)

from factmill.conf.paths import validate_url

Format = Literal[
    "jsonl",
    "table",
    "text",
    "markdown",
    "html",
    "pdf",
    "docx",
    "spl",
    "pubmed",
    "pubtator",
    "mediawiki",
    "wikiextractor",
    "nyt",
    "opennre",
    "nyt_types",
    "ntriples",
    "turtle",
    "wikidata",
]
Column = Literal[
    "id", "title", "text", "head", "relation", "tail", "name", "aliases", "types", "concept", "doc"
]


def coerce_to_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(coerce_to_list)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


class Source(Section):
    path: Annotated[Name, AfterValidator(validate_url)]
    """A file, glob or directory, as a path or a URL. A plain string is shorthand for this."""
    format: Annotated[Format | None, BeforeValidator(lambda v: v and str(v).lower())] = None
    """The file format. By default it is detected from each file's name and first bytes."""
    columns: dict[Column, PositiveInt | Name] = {}
    """The name of each column or JSON field in the file, or its 1-based index if the file has no
    header.
    """
    relation: Name | None = None
    """The relation of every row, for a table that has only head and tail columns."""

    @model_validator(mode="before")
    @classmethod
    def _allow_bare_path(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Source) else {"path": value}


Sources = Annotated[list[Source], BeforeValidator(coerce_to_list)]
