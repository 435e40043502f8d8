"""The constructions of Blum, Haghtalab, Procaccia and Qiao, "Collaborative PAC Learning" (2017).

Each is written once, in the paper's notation, against `Constants`. Every departure from the
text is listed in docs/why-it-holds/paper.md.
"""
