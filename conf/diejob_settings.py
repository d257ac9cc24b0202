"""The settings of DIEJOB."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from factmill.conf.sources import Names, Section

Graph = Literal["RsCsRtCt", "RsCsRt", "RsCsCt", "RsCs", "RsRtCt", "RsCt", "RsRt"]
ExamplesFrom = Literal["both", "target", "each"]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Diejob(Section):
    method: Literal["propagation", "ds_struct", "ds_target", "ds_both", "dictionary"] = (
        "propagation"
    )
    """How training examples are selected. Every method except `propagation` is a baseline."""
    parser: str = "en_core_web_sm"
    """The spaCy pipeline used for tagging and parsing: a directory, an installed package, or the
    name of a pipeline on conda-forge.
    """
    features: Literal["all", "paper"] = "all"
    """`all` adds headings, list lead-ins, negation, and KB and concept membership to the paper's
    features.
    """
    graph: Graph = "RsRt"
    """The mention sets in the propagation graph: relation (R) and concept (C) mentions, from the
    structured (s) and target (t) corpora.
    """
    concept_growth: NonNegativeFloat = 0.5
    """The number of instances that propagation over lists adds to a concept, for each seed that
    occurs in the corpus.
    """
    restart: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The restart probability of MultiRankWalk."""
    tolerance: Annotated[float, Field(ge=1e-12, lt=1)] = 1e-4
    """The maximum L1 error of each class's propagation scores, which sum to 1."""
    jars: Names = []
    """The paths of the two GraphFrames JARs. By default they are downloaded to the user's cache
    directory.
    """
    examples_from: ExamplesFrom = "each"
    """Where the `top_n` lists are selected: from `both` corpora in one ranking, from the `target`
    corpus only, or from `each` corpus separately.
    """
    top_n: Annotated[int, Field(gt=0, le=100_000)] = 4000
    """The number of top-ranked lists of each relation that become training examples (N in the
    paper). The maximum is 100,000.
    """
    own_labels: bool = True
    """Whether a list can be assigned only to a class that its distant label or its concept label
    permits.
    """
    max_repeats: PositiveInt | None = 2
    """The maximum number of training examples that have the same tails and the same page."""
    negatives: Annotated[float, Field(gt=0, le=20)] = 4
    """The number of general negative examples, as a multiple of `top_n`."""
    negatives_from: Literal["known_heads", "anywhere"] = "known_heads"
    """Where negative examples are sampled. `known_heads` excludes heads that have no triple, and
    the sections named in `relations.NAME.sections`.
    """
    svm_c: PositiveFloat = 0.01
    """The regularization parameter C of the SVMs: the cost of a margin violation."""
    drop_frequent: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The fraction of features, most frequent first, that is removed before the SVMs are
    trained.
    """
    rebalance: Fraction = 0.5
    """How much to correct class imbalance in favour of relations with few examples: 0 applies no
    correction, and 1 gives equal priors.
    """
    item_weight: Fraction = 0.5
    """The weight of the item-level SVM relative to the list-level SVM. At 0, all items of a list
    receive the same prediction.
    """
    reader_examples: PositiveInt = 8000
    """The maximum number of lists on which the reader is trained when `join` is true."""
    threshold: Fraction = 0.5
    """The minimum probability of a relation. A mention below it is classified as "other"."""

    @property
    def uses_concepts(self) -> bool:
        return self.method == "propagation" and "C" in self.graph
