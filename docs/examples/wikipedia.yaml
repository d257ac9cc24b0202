corpus: formats/wikipedia/enwiki-pages-articles.xml.bz2
kb:
  triples: freebase/triples.tsv.gz
  entities: freebase/entities.tsv.gz
relations:
  contains: {kb_names: /location/location/contains}
  borders: {kb_names: /location/location/adjoin_s./location/adjoining_relationship/adjoins}
  official_language: {kb_names: /location/country/official_language}
