"""From a file or a database to a sheet of cells."""
