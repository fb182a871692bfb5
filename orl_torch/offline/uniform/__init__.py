"""The error of the count table over all policies, and the logging policy that shrinks it."""
