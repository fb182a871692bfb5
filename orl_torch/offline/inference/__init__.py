"""From episodes' scores to intervals, and the sentences that say what those rest on."""
