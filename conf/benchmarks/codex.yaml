# CoDEx (Safavi and Koutra 2020): 60,675 Wikipedia leads and 551,000 Wikidata triples, with no gold.
data_dir: ../../../shared/data
corpus: codex/corpus.en.jsonl.gz
kb:
  triples: codex/triples.tsv.gz
  entities: codex/entities.en.tsv.gz
