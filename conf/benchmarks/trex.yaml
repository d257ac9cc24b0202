# T-REx, LAMA subset (Elsahar et al. 2018, Petroni et al. 2019): raw sentences and an incomplete KB.
data_dir: ../../../shared/data
corpus: trex/corpus.jsonl.gz
kb:
  triples: trex/triples.tsv
  entities: trex/entities.tsv
gold: trex/test.gold.tsv
# The gold file covers only KB entities.
new_tails: []
