"""report.html: one self-contained page for every run."""
