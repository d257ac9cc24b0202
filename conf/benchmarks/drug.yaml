# Three relations of drugs: DailyMed labels, with Mayo Clinic pages as the
# structured corpus.
data_dir: ../../../shared/data
corpus: drug/target.jsonl.gz
structured: drug/structured.jsonl.gz
score_only: [drug/tune.jsonl.gz, drug/test.jsonl.gz]
kb:
  triples: [drug/triples.tsv.gz, drug/triples.model-labelled.tsv]
  entities: drug/entities.tsv
  concepts: drug/concepts.tsv
gold: drug/test.gold.tsv
tuning_gold: drug/tune.gold.tsv
relations:
  sideEffect: {sections: Side Effects, concepts: [symptom, disease]}
  usedToTreat: {sections: Description, concepts: [disease, symptom]}
  conditionsThisMayPrevent: {sections: Description, concepts: disease}
reader:
  epochs: 2  # The default would be 4, which doubles the training time.
