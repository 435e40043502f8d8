"""Readers of what earlier formats of the ledger stored."""
