# For a GPU: a larger encoder, and batches large enough to saturate the device.
reader:
  checkpoint_seconds: 600  # BERT-base has a checkpoint of nearly 2 GB.
  encoder: google-bert/bert-base-cased
  batch_tokens: 8192
  learning_rate: 5.0e-5
  dropout: 0.1
  compile: true
