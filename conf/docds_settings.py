"""The settings of DocDS: its documents, its readers and the verifier."""

import re
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from factmill.conf.sources import Section

DEFAULT_VERIFIER = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
HEAD_SLOT = re.compile(r"\[entity\]", re.IGNORECASE)


def _validate_question_template(template: str) -> str:
    if len(HEAD_SLOT.findall(template)) != 1:
        raise ValueError(f"reader.questions: `{template}` must contain [Entity] exactly once")
    return template


QuestionTemplate = Annotated[str, AfterValidator(_validate_question_template)]


class Documents(Section):
    max_tokens: Annotated[int, Field(ge=16)] = 300
    """The maximum number of encoder tokens in a document, excluding the two special tokens (M in
    the paper).
    """
    max_sentences: PositiveInt = 15
    """The maximum number of sentences kept for each entity pair, shortest first (N in the
    paper).
    """
    unit: Literal["head", "pair", "sentence"] = "head"
    """How sentences are grouped into documents. The paper's DocDS_pair is `pair`, and its
    DocDS_sent is `sentence`.
    """
    order: Literal["page", "length"] = "page"
    """The order of sentences in a document. With `page`, if a head's sentences fit in one document,
    the sentences of each page keep their original order.
    """


class Loss(Section):
    noise_tolerant: bool = True
    """Whether to use the noise-tolerant loss of Eq. 8. If false, the loss is the cross-entropy over
    all mentions of an answer.
    """
    margin_weight: NonNegativeFloat = 0.1
    """The weight of the margin term (λ in Eq. 8)."""
    risk_exponent: NonNegativeFloat = 2.0
    """The exponent of the risk factor (γ in Eq. 10). A value of 0 disables the risk factor."""
    span_weight_gradient: bool = False
    """Whether gradients are backpropagated through the span weights of Eq. 9."""
    confidence_weight: NonNegativeFloat = 1.0
    """The weight of an additional loss term: the binary cross-entropy of each candidate's
    confidence (Eq. 5).
    """


class Reader(Section):
    mode: Literal["page", "shared", "per_question"] = "page"
    """`page` encodes each window of a page once, and scores all its entity pairs. `shared` encodes
    a document for each head, and `per_question` one for each head and relation, as the paper does.
    The default is `shared` if the config has a setting that only those two modes use.
    """
    max_training_tokens: PositiveInt = 1_000_000
    """The approximate number of tokens in the windows that the page reader is trained on."""
    questions: dict[str, QuestionTemplate] = {}
    """The question template of each relation in `per_question` mode, such as "Where was [Entity]
    born?". By default it is generated from the relation's name.
    """
    features: Literal["all", "paper"] = "all"
    """`all` adds entity types, distances from the head and entity-pair features to the paper's
    model, and freezes the word embeddings.
    """
    encoder: str = "sentence-transformers/all-MiniLM-L12-v2"
    """A Hugging Face model name or a model directory. The model must have a fast tokenizer and
    safetensors weights. The per-head modes and the join train the encoder, so their default is the
    smaller `all-MiniLM-L6-v2`.
    """
    epochs: PositiveInt | None = None
    """The number of training epochs. The default is between 2 (6 in `page` mode) and 20, and is
    higher when there are few examples.
    """
    batch_tokens: PositiveInt = 1024
    """The maximum number of tokens, including padding, in a training batch of one process."""
    batch_size: PositiveInt | None = None
    """The maximum number of encoder input sequences in a training batch of one process."""
    learning_rate: PositiveFloat = 1e-4
    """The peak learning rate of the pretrained encoder, which `page` mode does not train."""
    new_learning_rate: PositiveFloat | None = None
    """The peak learning rate of the parameters that are not pretrained. The default is 0.002 in
    `page` mode, and otherwise 0.001.
    """
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The dropout probability in the encoder, which `page` mode does not train."""
    loss: Loss = Loss()
    max_documents_per_head: PositiveInt | None = 3
    """The maximum number of training documents for each head. Documents that contain an answer are
    selected first.
    """
    training_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The fraction of labelled heads, or of windows, that is used. Lower it for a quick trial."""
    validation_share: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The fraction of labelled heads held out to select the checkpoint and the threshold, and to
    calibrate confidences.
    """
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """The floating-point precision. `auto` uses bf16 on hardware that supports it natively, and
    quantizes MiniLM to int8 for scoring on CPUs where that is faster.
    """
    compile: bool = False
    """Whether to compile the encoder with `torch.compile`, which adds up to 30 seconds to
    each job.
    """
    checkpoint_seconds: NonNegativeFloat = 120
    """The interval between training checkpoints, which bounds the work lost if a job is killed."""


class Verifier(Section):
    enabled: bool = True
    """Whether an entailment model verifies the page reader's new facts, and labels training
    examples for relations with few triples.
    """
    model: str = DEFAULT_VERIFIER
    """A Hugging Face model name or a model directory: a sequence classifier that has the label
    `entailment`, a fast tokenizer and safetensors weights.
    """
    max_labelled_pairs: NonNegativeInt = 600
    """The maximum number of mention pairs that are labelled for each relation with few triples."""
