# A synthetic dataset of 96 companies, written by generate.py. The KB contains the facts of three
# quarters of them, and gold.tsv contains the facts of the rest.
corpus: pages.jsonl
structured: directory.jsonl
kb:
  triples: triples.tsv
  entities: entities.tsv
gold: gold.tsv
join: false  # The extractors run independently, and their facts are merged.
relations:
  founded_by: {sections: Founder}
  based_in: {sections: Location}
  makes: {sections: Products, template: "{head} makes {tail}."}
  uses_material: {sections: Materials, template: "{head} uses {tail}."}
reader:
  epochs: 4
  batch_tokens: 384
diejob:
  tolerance: 0.01
