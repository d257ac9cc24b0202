# T-REx's sentences with FB15k-237 (Toutanova and Chen 2015) as the KB. It has no gold file, and is
# used only to measure speed.
data_dir: ../../../shared/data
corpus: trex/corpus.jsonl.gz
kb:
  triples: freebase/triples.tsv.gz
  entities: freebase/entities.tsv.gz
new_tails: []
