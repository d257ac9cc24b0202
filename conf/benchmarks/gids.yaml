# GIDS (Jat et al. 2018), trained on its development file. Each file is both a corpus and a KB.
data_dir: ../../../shared/data
corpus: gids/dev.tsv.gz
score_only: gids/test.tsv.gz
kb:
  triples: gids/dev.tsv.gz
  entities: gids/test.tsv.gz  # Only its names are read.
  complete: true
gold: gids/test.tsv.gz
