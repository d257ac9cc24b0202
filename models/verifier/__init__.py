"""The verifier: an entailment model that reads a fact's evidence, and the fact as a sentence."""
