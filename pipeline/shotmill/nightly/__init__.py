"""The nightly job: checks, studies with a history, and sweeps that share what time is left."""
