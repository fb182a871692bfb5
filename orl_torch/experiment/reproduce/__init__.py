"""The papers' rates, measured. Each experiment is a config in conf/reproduce."""
