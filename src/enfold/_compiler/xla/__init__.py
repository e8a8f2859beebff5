"""The sparse reset: what makes a batch fast where XLA runs it."""
