corpus: pages.jsonl
diejob:
  tolerance: 0.5
gold: gold.tsv
join: false
kb:
  entities: entities.tsv
  triples: triples.tsv
reader:
  encoder: encoder
relations:
  based_in:
    sections: Location
  founded_by:
    sections: Founder
  makes:
    sections: Products
  uses_material:
    sections: Materials
structured: directory.jsonl
verifier:
  max_labelled_pairs: 48
work_dir: work
