# Five relations of diseases: Wikipedia articles, with Mayo Clinic and MedQuAD pages as the
# structured corpus.
data_dir: ../../../shared/data
corpus: disease/target.jsonl.gz
structured: disease/structured.jsonl.gz
score_only: [disease/tune.jsonl.gz, disease/test.jsonl.gz]
kb:
  triples: [disease/triples.tsv.gz, disease/triples.model-labelled.tsv]
  concepts: disease/concepts.tsv
gold: disease/test.gold.tsv
tuning_gold: disease/tune.gold.tsv
relations:
  hasSymptom: {sections: Symptoms, concepts: symptom}
  hasCause: {sections: Causes}
  riskFactor: {sections: [Risk factors, Susceptibility]}
  hasTreatment: {sections: Treatment, concepts: [drug, ingredient]}
  preventionFactor: {sections: Prevention}
reader:
  epochs: 2  # The default would be 4, which doubles the training time.
