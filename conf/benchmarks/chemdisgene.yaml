# ChemDisGene (Zhang et al. 2022): PubMed abstracts, with the CTD database as an incomplete KB.
# The gold facts are listed by page, so they are scored on an export with --by page.
data_dir: ../../../shared/data
corpus: chemdisgene/corpus.jsonl.gz
kb:
  triples: chemdisgene/triples.tsv
  entities: chemdisgene/entities.tsv
