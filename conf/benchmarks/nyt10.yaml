# The paper's experiment on NYT10 (Riedel et al. 2010), with RESIDE's types (Vashishth et al. 2018).
# Pass the directory of these three files as --set data_dir=DIRECTORY. Training requires a GPU.
preset: docds-paper
corpus: train.txt*
score_only: test.txt*
kb:
  triples: train.txt*
  entities: [test.txt*, type_info.json*]
  complete: true
gold: test.txt*
