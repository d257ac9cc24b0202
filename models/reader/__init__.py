"""DocDS's neural reader: the model, its loss, training and scoring."""
