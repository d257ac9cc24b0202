"""Baseline: build documents from a corpus in idiomatic PySpark, without factmill.

spark-submit benchmarks/baselines/plain_pyspark.py CORPUS ENTITIES TRIPLES TOKENIZER_JSON OUTPUT
"""

import importlib
import sys
from typing import Any

from pyspark.sql import Row, SparkSession, Window
from pyspark.sql import functions as F

MAX_SENTENCES, MAX_TOKENS = 15, 300
MENTIONS = "array<struct<entity: string, start: int, end: int>>"


class Linker:
    """A linker that is broadcast, so that each worker loads its models only once."""

    def __init__(self, aliases: dict[str, list[str]], tokenizer_json: str) -> None:
        self.aliases, self.tokenizer_json = aliases, tokenizer_json
        self.nlp: Any = None

    def load_models(self) -> None:
        import spacy
        from spacy.matcher import PhraseMatcher
        from tokenizers import Tokenizer

        self.nlp = spacy.blank("en")
        self.nlp.add_pipe("sentencizer")
        self.matcher = PhraseMatcher(self.nlp.vocab, attr="LOWER")
        for alias in self.aliases:
            self.matcher.add(alias, [self.nlp.make_doc(alias)])
        self.filter_spans = spacy.util.filter_spans
        self.tokenizer = Tokenizer.from_file(self.tokenizer_json)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def __call__(self, text: str) -> list[tuple[Any, ...]]:
        if self.nlp is None:
            self.load_models()
        doc = self.nlp(text)
        matches = self.filter_spans(self.matcher(doc, as_spans=True))
        sentences = []
        for sentence in doc.sents:
            spans = [m for m in matches if sentence.start <= m.start and m.end <= sentence.end]
            if len(spans) < 2:
                continue
            tokens = self.tokenizer.encode(sentence.text, add_special_tokens=False)
            mentions = []
            for span in spans:
                first_token = tokens.char_to_token(span.start_char - sentence.start_char)
                last_token = tokens.char_to_token(span.end_char - sentence.start_char - 1)
                if first_token is not None and last_token is not None and last_token < MAX_TOKENS:
                    mentions += [
                        (entity, first_token, last_token + 1)
                        for entity in self.aliases[span.label_]
                    ]
            sentences.append((sentence.start_char, tokens.ids[:MAX_TOKENS], mentions))
        return sentences


def pack_documents(
    head: str, sentences: list[Row], triples: list[Row] | None
) -> list[tuple[Any, ...]]:
    documents: list[tuple[list[int], list[tuple[str, int, int]]]] = [([], [])]
    for sentence in sorted(sentences, key=lambda s: (s.tail, len(s.tokens), s.id)):
        if len(documents[-1][0]) + len(sentence.tokens) > MAX_TOKENS:
            documents.append(([], []))
        tokens, spans = documents[-1]
        spans += [
            (e, start + len(tokens), end + len(tokens)) for e, start, end in sentence.mentions
        ]
        tokens += sentence.tokens
    packed = []
    for tokens, spans in documents:
        candidates = {entity for entity, _, _ in spans} - {head}
        packed.append((tokens, spans, [t for t in triples or () if t.tail in candidates]))
    return packed


def main(corpus: str, entities: str, triples: str, tokenizer_json: str, output: str) -> None:
    spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 8).getOrCreate()
    spark.sparkContext.addPyFile(__file__)
    aliases: dict[str, list[str]] = {}
    for row in spark.read.csv(entities, sep="\t", header=True, quote="").collect():
        for alias in {a.lower() for a in [row.name, *(row.aliases or "").split("|")] if a}:
            aliases.setdefault(alias, []).append(row.id)
    linker = spark.sparkContext.broadcast(Linker(aliases, tokenizer_json))
    link_udf = F.udf(
        lambda text: linker.value(text),
        f"array<struct<start: int, tokens: array<int>, mentions: {MENTIONS}>>",
    )
    pages = spark.read.schema("id string, text string").json(corpus).repartition(8)
    sentences = (
        pages.select(F.col("id").alias("page"), F.inline(link_udf("text")))
        .select(F.xxhash64("page", "start").alias("id"), "tokens", "mentions")
        .cache()
    )
    distinct_entities = F.array_distinct(F.col("mentions.entity"))
    pairs = (
        sentences.select(
            "id", F.size("tokens").alias("length"), distinct_entities.alias("entities")
        )
        .withColumn("head", F.explode("entities"))
        .select("id", "length", "head", F.explode("entities").alias("tail"))
        .where("head != tail")
    )
    rank = F.row_number().over(Window.partitionBy("head", "tail").orderBy("length", "id"))
    kept = pairs.withColumn("rank", rank).where(F.col("rank") <= MAX_SENTENCES)
    head_sentences = (
        kept.groupBy("head", "id").agg(F.min("tail").alias("tail")).join(sentences, "id")
    )
    by_head = head_sentences.groupBy("head").agg(
        F.collect_list(F.struct("tail", "id", "tokens", "mentions")).alias("sentences")
    )
    triples_by_head = spark.read.csv(triples, sep="\t", header=True).groupBy("head")
    answers = triples_by_head.agg(F.collect_list(F.struct("relation", "tail")).alias("triples"))
    pack_udf = F.udf(
        pack_documents,
        f"array<struct<tokens: array<int>, spans: {MENTIONS}, "
        "answers: array<struct<relation: string, tail: string>>>>",
    )
    documents = by_head.join(answers, "head", "left")
    documents.select("head", F.inline(pack_udf("head", "sentences", "triples"))).write.parquet(
        output, mode="overwrite"
    )


if __name__ == "__main__":
    # Imported by module name, so that executors can unpickle the broadcast class.
    importlib.import_module("plain_pyspark").main(*sys.argv[1:])
