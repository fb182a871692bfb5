"""Learners: each turns a fitted model of a log into a policy."""
