"""Who a table's rows are: ids, repeats, and the fingerprints that a ledger knows them by."""
