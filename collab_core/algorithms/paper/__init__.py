"""The constructions of Blum, Haghtalab, Procaccia and Qiao, "Collaborative PAC Learning" (2017).

Each is written once, in the paper's notation, against `Constants`. docs/paper.md maps them to the
text and lists every departure from it.
"""
