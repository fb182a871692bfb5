"""Users' files: logs, and tables of rewards, policies and features."""
