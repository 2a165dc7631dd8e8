"""Whether promises hold: at the tightest deadlines, and with many tasks at once."""
