"""A learned policy in a form to read: a short rule, and the columns that it goes by."""
