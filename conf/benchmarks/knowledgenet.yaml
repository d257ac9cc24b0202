# KnowledgeNet (Mesquita et al. 2019): raw biographies and company pages, with an incomplete KB.
# The gold facts are listed by page, so they are scored on an export with --by page.
data_dir: ../../../shared/data
corpus: knowledgenet/corpus.jsonl.gz
kb:
  triples: knowledgenet/triples.tsv
  entities: knowledgenet/entities.tsv
