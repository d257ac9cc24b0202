"""Selection and ordering of each head's sentences (DocDS, section 3.1).

The unit of work is a head-sentence pair. Only ids and lengths are shuffled until these pairs are
selected; token ids are joined last.
"""

import functools

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from factmill.conf.docds_settings import Documents
from factmill.udfs.docds.sentence_selection import DOCUMENTS_PER_BUCKET, select_shortest_rows


def build_entity_pairs(sentences: DataFrame) -> DataFrame:
    """Return one row per sentence and pair of distinct entities in which `head` can be a head.

    If `tail` can also be a head, `is_reversible` is true and `head` is the smaller id.
    """
    heads = F.array_sort(F.array_except("entities", "tails_only"))
    sentence_entities = sentences.select(
        F.col("id").alias("sentence"),
        "score_only",
        "n_tokens",
        heads.alias("heads"),
        F.array_distinct("tails_only").alias("tails_only"),
    )
    head_rows = sentence_entities.select("*", F.posexplode("heads").alias("head_index", "head"))
    later_heads = F.slice("heads", F.col("head_index") + 2, F.size("heads"))
    tails = F.concat(later_heads, "tails_only")
    pairs = head_rows.select("*", F.posexplode(tails).alias("tail_index", "tail"))
    is_reversible = F.col("head_index") + F.col("tail_index") + 1 < F.size("heads")
    return pairs.select(
        "head", "tail", is_reversible.alias("is_reversible"), "score_only", "sentence", "n_tokens"
    )


def add_reversed_pairs(pairs: DataFrame) -> DataFrame:
    """Return all `pairs`, plus a row with head and tail swapped for each reversible pair."""
    directions = F.expr(
        "stack(2, head, tail, true, tail, head, is_reversible) as (head, tail, is_valid)"
    )
    directed_pairs = pairs.select(directions, "score_only", "sentence", "n_tokens")
    return directed_pairs.where("is_valid").drop("is_valid")


def count_aligned_triples(sentences: DataFrame, triples: DataFrame) -> dict[str, int]:
    """Count each relation's triples whose head and tail co-occur in a training sentence."""
    pairs = add_reversed_pairs(build_entity_pairs(sentences.where(~F.col("score_only"))))
    aligned = triples.join(pairs, ["head", "tail"], "left_semi")
    return dict(map(tuple, aligned.groupBy("relation").count().collect()))


def select_shortest_sentences(pairs: DataFrame, max_sentences: int) -> DataFrame:
    """Keep the `max_sentences` shortest sentences of each pair."""
    keyed = pairs.withColumn("pair", F.xxhash64("head", "tail", "is_reversible", "score_only"))
    # Spark sorts by one integer many times faster than by several columns, so it sorts only by
    # this key, and NumPy ranks the rows within each key.
    grouped = keyed.repartition("pair").sortWithinPartitions("pair")
    select_rows = functools.partial(select_shortest_rows, max_sentences=max_sentences)
    return grouped.mapInArrow(select_rows, grouped.schema).select(*pairs.columns)


def sample_one_sentence(pairs: DataFrame) -> DataFrame:
    """Keep each pair's sentence with the smallest id. Ids are hashes, so the choice is random."""
    return pairs.groupBy("head", "tail", "is_reversible", "score_only").agg(
        F.min("sentence").alias("sentence"), F.min_by("n_tokens", "sentence").alias("n_tokens")
    )


def select_head_sentences(sentences: DataFrame, settings: Documents) -> DataFrame:
    """Return the head-sentence pairs to pack, each with the hash of its tail as `group`.

    If `settings.unit` is "head", a sentence selected for several tails appears once, in the group
    with the smallest hash. Otherwise it appears once for each `tail`.
    """
    pairs = build_entity_pairs(sentences)
    if settings.unit == "sentence":
        selected = sample_one_sentence(pairs)
    else:
        selected = select_shortest_sentences(pairs, settings.max_sentences)
    if settings.unit != "head":
        return add_reversed_pairs(selected).withColumn("group", F.xxhash64("tail"))
    # Repartitioning first shuffles the rows before they are doubled, and avoids a partial
    # aggregation that would merge few rows.
    directed_pairs = add_reversed_pairs(selected.repartition("sentence"))
    grouped = directed_pairs.groupBy("sentence", "head", "score_only", "n_tokens")
    return grouped.agg(F.min(F.crc32("tail")).alias("group"))


def compute_bucket(key: Column, bucket_count: Column) -> Column:
    """Return the bucket of `key` by linear hashing, where adding a bucket splits only one other."""
    modulus = F.pow(F.lit(2), F.length(F.bin(bucket_count))).cast("long")
    bucket = key % modulus
    return F.when(bucket < bucket_count, bucket).otherwise(key % F.shiftright(modulus, 1))


def assign_buckets(head_sentences: DataFrame, max_tokens: int) -> DataFrame:
    """Add `bucket`, and `head_tokens`, the total token count of the row's head."""
    token_totals = head_sentences.groupBy("head", "score_only").agg(
        F.sum("n_tokens").alias("head_tokens")
    )
    bucket_count = F.ceil(F.col("head_tokens") / (DOCUMENTS_PER_BUCKET * max_tokens))
    return head_sentences.join(token_totals, ["head", "score_only"], "inner").withColumn(
        "bucket", compute_bucket(F.col("group"), bucket_count)
    )


def add_document_ids(documents: DataFrame) -> DataFrame:
    """Add `id` and `version`. Sentence ids are content hashes, so both depend on the text."""
    with_id = documents.withColumn("id", F.xxhash64("head", F.col("sentences")["id"], "candidates"))
    # Spark hashes the nested arrays [[a], []] and [[], [a]] to the same value.
    joined_types = F.transform("candidate_types", lambda types: F.array_join(types, "|"))
    # It also concatenates adjacent arrays, so their lengths mark the boundaries.
    lengths = F.size("questions"), F.size("head_types")
    version = F.xxhash64("id", "questions", "head_types", joined_types, *lengths)
    return with_id.withColumn("version", version)


def sort_for_packing(
    head_sentences: DataFrame, sentences: DataFrame, settings: Documents
) -> DataFrame:
    """Join `head_sentences` with their tokens, partition by bucket, and sort in document order."""
    bucket_columns = ["head", "score_only", "bucket"]
    sort_keys = [F.col("group"), F.col("n_tokens")]
    if settings.unit == "head":
        bucketed, tail_columns = assign_buckets(head_sentences, settings.max_tokens), []
        if settings.order == "page":
            fits_one_document = F.col("head_tokens") <= settings.max_tokens
            page_order = F.col("page_key"), F.col("start")
            sort_keys = [
                F.when(fits_one_document, page_key).otherwise(default_key)
                for page_key, default_key in zip(page_order, sort_keys, strict=True)
            ]
    else:
        bucketed, tail_columns = head_sentences.withColumn("bucket", F.col("group")), ["tail"]
    content = sentences.select(
        F.col("id").alias("sentence"),
        F.xxhash64("page").alias("page_key"),
        *("start", "token_ids", "entities", "token_starts", "token_ends", "shares"),
        "mention_types",
    )
    return (
        bucketed.join(content, "sentence", "inner")
        .repartition(*bucket_columns)
        .sortWithinPartitions(*bucket_columns, *sort_keys, "sentence")
        .select(*bucket_columns, *tail_columns, "n_tokens", *content.columns)
    )
