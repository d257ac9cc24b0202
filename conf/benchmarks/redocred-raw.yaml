# Re-DocRED (Tan et al. 2022): raw Wikipedia abstracts, with an incomplete KB.
# The gold facts are listed by page, so they are scored on an export with --by page.
data_dir: ../../../shared/data
corpus: redocred-raw/corpus.jsonl.gz
kb:
  triples: redocred-raw/triples.tsv
  entities: redocred-raw/entities.tsv
