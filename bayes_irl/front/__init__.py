"""What users call: `fit`, `Posterior`, file readers, model files and the command line."""
